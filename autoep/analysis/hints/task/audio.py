"""The task of a model that takes a waveform or a spectrogram."""

import math

from autoep.analysis.hints.inputs import Input, of_kind
from autoep.analysis.hints.outputs import SMALLEST_ALPHABET
from autoep.analysis.hints.task.clues import Clues, TaskVerdict, found, is_embedding, scores


def audio_task(clues: Clues, sound: Input) -> TaskVerdict:
    takes = f"it takes a {sound.kind}"
    given = clues.input_shapes.get(sound.name, ())
    carried = {
        clues.input_shapes.get(model_input.name) for model_input in of_kind(clues.inputs, "state", "cache", "other")
    }
    outputs = [output for output in clues.outputs if output.is_float and output.shape and output.shape not in carried]
    if clues.autoregressive:
        return found("speech-recognition", f"{takes}, and decodes tokens")
    if not outputs:
        return TaskVerdict(None, "audio", f"{takes}, but its outputs fit no known task")

    main = outputs[0]
    longest = max(main.shape)
    if sound.kind == "spectrogram" and "ConvTranspose" in clues.operators and longest == math.prod(main.shape) > 4096:
        return found("text-to-speech", "it turns a spectrogram into a waveform, as a vocoder does")
    if given and (main.shape == given or (sound.kind == "waveform" and max(given) // 2 < longest <= 4 * max(given))):
        return found("audio-to-audio", f"{takes}, and gives one back")
    if main.says("mask", "masks", "enhanced", "denoised"):
        return found("audio-to-audio", f"{takes}, and an output is named for a mask or a cleaned signal")
    if main.is_vector:
        if is_embedding(main):
            return found("audio-embedding", f"{takes}, and gives one vector of {main.width}")
        return found("audio-classification", f"{takes}, and gives {scores(main.width)} for all of it")
    if len(main.shape) == 3 and main.is_linear and not is_embedding(main):
        if main.width >= SMALLEST_ALPHABET and "Sigmoid" not in main.after:
            return found("speech-recognition", f"{takes}, and scores {main.width} symbols for each frame")
        return found("audio-classification", f"{takes}, and gives {scores(main.width)} for each frame")
    if len(main.shape) == 3 and clues.attention:
        if sound.kind == "spectrogram":
            return found("speech-recognition", f"{takes}, and attends over its frames, as a recogniser's encoder does")
        return found("audio-embedding", f"{takes}, and gives a vector for each frame")
    return TaskVerdict(None, "audio", f"{takes}, but its outputs fit no known task")
