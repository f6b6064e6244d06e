"""Task names, their common spellings, and the modality that each implies."""

from typing import Literal

from autoep._support.text import slug, unknown
from autoep.errors import UsageError

Modality = Literal["text", "vision", "audio", "tabular"]

MODALITY_OF: dict[str, Modality] = {
    "text-embedding": "text",
    "text-classification": "text",
    "token-classification": "text",
    "question-answering": "text",
    "fill-mask": "text",
    "text-generation": "text",
    "text-to-speech": "audio",
    "speech-recognition": "audio",
    "audio-classification": "audio",
    "audio-embedding": "audio",
    "audio-to-audio": "audio",
    "image-classification": "vision",
    "image-embedding": "vision",
    "image-segmentation": "vision",
    "object-detection": "vision",
    "pose-estimation": "vision",
    "depth-estimation": "vision",
    "image-to-image": "vision",
    "image-generation": "vision",
    "image-to-text": "vision",
    "tabular": "tabular",
}

_SPELLINGS = {
    "text-embedding": "embedding embeddings sentence-embedding sentence-similarity feature-extraction",
    "text-classification": "sentiment-analysis sequence-classification zero-shot-classification text-ranking reranking",
    "token-classification": "ner named-entity-recognition",
    "question-answering": "qa",
    "fill-mask": "masked-lm",
    "text-generation": "llm causal-lm text2text-generation translation summarization",
    "text-to-speech": "tts speech-synthesis text-to-audio",
    "speech-recognition": "asr stt speech-to-text automatic-speech-recognition",
    "audio-classification": "vad voice-activity-detection keyword-spotting audio-frame-classification",
    "audio-embedding": "speaker-embedding speaker-verification audio-xvector",
    "audio-to-audio": "speech-enhancement source-separation",
    "image-embedding": "image-feature-extraction face-recognition",
    "image-segmentation": "segmentation semantic-segmentation instance-segmentation",
    "object-detection": "detection face-detection",
    "pose-estimation": "pose keypoint-detection",
    "image-to-image": "super-resolution",
    "image-generation": "text-to-image",
    "image-to-text": "ocr image-captioning",
    "tabular": "tabular-classification tabular-regression",
}
_TASK_BY_SPELLING = {spelling: task for task in MODALITY_OF for spelling in (task, *_SPELLINGS.get(task, "").split())}


def find_task(spelling: object) -> str | None:
    """The task that a spelling stands for, if any. Optimum adds `-with-past` to a task exported with a cache."""
    return _TASK_BY_SPELLING.get(slug(spelling).removesuffix("-with-past")) if isinstance(spelling, str) else None


def task_name(spelling: str | None) -> str | None:
    task = find_task(spelling)
    if task is None and spelling is not None:
        raise UsageError(unknown("task", spelling, MODALITY_OF))
    return task
