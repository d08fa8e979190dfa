"""The perplexity detector."""

from rankbench.detectors.registry import Detector, DetectorResources

DESCRIPTION = "the perplexity of the text under a language model"


def create_detector(resources: DetectorResources) -> Detector:
    compute_perplexity = resources.compute_perplexity
    assert compute_perplexity, "TaskConfig requires language_model with this detector"
    return lambda query, original, text, rivals: compute_perplexity(text)
