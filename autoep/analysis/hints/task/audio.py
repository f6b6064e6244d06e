"""The task of a model that takes a waveform or a spectrogram."""

import math

from autoep.analysis.hints.inputs import FOURIER_BINS, Input
from autoep.analysis.hints.outputs import SMALLEST_ALPHABET, Output
from autoep.analysis.hints.state import without_state
from autoep.analysis.hints.task.clues import Clues, TaskVerdict, found, is_embedding, scores
from autoep.analysis.hints.weights import weight_count
from autoep.graph import operators as ops
from autoep.graph.tracing.call import Dims

_FEWEST_WEIGHTS_TO_TRANSCRIBE = 1_000_000


def audio_task(clues: Clues, sound: Input) -> TaskVerdict:
    takes = f"it takes a {sound.kind}"
    if clues.autoregressive:
        return found("speech-recognition", f"{takes}, and decodes tokens")
    others = [other for other in clues.inputs if other.type != sound.type]  # an echo canceller hears two signals
    carried = {clues.input_shapes.get(other.name) for other in others if other.kind == "cache"}
    results = [output for output in without_state(clues.outputs, others) if output.shape not in carried]
    main = next((output for output in results if output.is_float and (output.shape or output.channels)), None)
    verdict = main and (_sound(clues, sound, main, takes) or _frames(clues, sound, main, takes) or _clip(main, takes))
    return verdict or TaskVerdict(None, "audio", f"{takes}, but its outputs fit no known task")


def _sound(clues: Clues, sound: Input, main: Output, takes: str) -> TaskVerdict | None:
    given, longest = clues.input_shapes.get(sound.name, ()), max(main.shape, default=0)
    if main.after & ops.SOFTMAXES:
        return None
    if sound.kind == "waveform":
        returns_it = _is_waveform(main, given)
    elif "ConvTranspose" in clues.operators and longest == math.prod(main.shape) > 4096:
        return found("text-to-speech", "it turns a spectrogram into a waveform, as a vocoder does")
    else:
        returns_it = main.shape == given or bool(FOURIER_BINS & set(given) & set(main.shape))
    if returns_it:
        return found("audio-to-audio", f"{takes}, and gives one back")
    if main.says("mask", "masks", "enhanced", "denoised") and main.channels != 1:
        return found("audio-to-audio", f"{takes}, and an output is named for a mask or a cleaned signal")
    return None


def _is_waveform(output: Output, given: Dims) -> bool:
    """Samples have a sign, and are about as many as went in. The scores of as many frames are far fewer."""
    if not given or not output.shape or output.is_probability:
        return False
    as_long = max(given) // 2 < max(output.shape) <= 4 * max(given)
    return as_long and 2 * math.prod(output.shape) >= math.prod(given)


def _frames(clues: Clues, sound: Input, main: Output, takes: str) -> TaskVerdict | None:
    """An output with values for each frame, in any layout: the last layer says how many."""
    count = main.channels
    has_frames = count and (math.prod(main.shape) > count or 0 in main.shape)
    if has_frames and main.is_linear and not is_embedding(main._replace(shape=(1, count))):
        if count < SMALLEST_ALPHABET or "Sigmoid" in main.after:
            return found("audio-classification", f"{takes}, and gives {scores(count)} for each frame")
        if len(main.shape) > 3 or count in FOURIER_BINS or _may_be_a_detector(clues, main):
            return TaskVerdict(None, "audio", f"{takes}, and its {count} values for each frame need not be symbols")
        return found("speech-recognition", f"{takes}, and scores {count} symbols for each frame")
    if len(main.shape) == 3 and not main.is_vector and clues.attention:
        if sound.kind == "spectrogram":
            return found("speech-recognition", f"{takes}, and attends over its frames, as a recogniser's encoder does")
        return found("audio-embedding", f"{takes}, and gives a vector for each frame")
    return None


def _may_be_a_detector(clues: Clues, output: Output) -> bool:
    """Detectors of speech and of keywords sum the probabilities of phones, from a network too small to transcribe."""
    weights = sum(weight_count(node, clues.flow) for node in clues.flow.nodes if node.op in ops.WEIGHTED)
    return "Softmax" in output.after and weights < _FEWEST_WEIGHTS_TO_TRANSCRIBE


def _clip(main: Output, takes: str) -> TaskVerdict | None:
    if main.shape and not main.is_vector:
        return None
    if is_embedding(main):
        return found("audio-embedding", f"{takes}, and gives one vector of {main.width}")
    return found("audio-classification", f"{takes}, and gives {scores(main.width or 1)} for all of it")
