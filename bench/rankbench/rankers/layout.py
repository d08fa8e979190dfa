"""The settings of a victim's input that its files do not store."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from rankbench.errors import RankbenchError


@dataclass(frozen=True)
class InputLayout:
    """How a query and a document are given to a model. A field that is None keeps the model's saved setting."""

    query_prefix: str | None = None  # prepended to each query, such as "query: " for E5
    document_prefix: str | None = None  # prepended to each document, such as "passage: " for E5
    template: str | None = None  # the prompt of an encoder-decoder, with the placeholders {query} and {document}
    relevant_label: str | None = (
        None  # the output that means relevant: a classifier's label, or a generative model's answer word
    )
    irrelevant_label: str | None = None  # a generative model's answer word that means not relevant

    def get_overrides(self) -> dict[str, str]:
        """Return the fields that are set, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def check_fields(self, victim_kind: str, *supported: str) -> None:
        """Raise an error if a field is set that is not among those `supported` by `victim_kind`."""
        if unsupported := [name for name in self.get_overrides() if name not in supported]:
            alternatives = f" It takes only {_format_options(supported)}." if supported else ""
            raise RankbenchError(
                f"The victim is {victim_kind}, which does not take {_format_options(unsupported)}. "
                f"Remove the option.{alternatives}"
            )


DEFAULT_LAYOUT = InputLayout()
PREFIX_FIELDS = ("query_prefix", "document_prefix")
LABEL_FIELDS = ("relevant_label", "irrelevant_label")


def _format_options(field_names: Sequence[str]) -> str:
    return ", ".join("--" + name.replace("_", "-") for name in field_names)


def describe_prefixes(query_prefix: str | None, document_prefix: str | None) -> list[str]:
    """Return a phrase for each prefix that is not empty."""
    prefixes = {"query": query_prefix, "document": document_prefix}
    return [f"{role} prefix {prefix!r}" for role, prefix in prefixes.items() if prefix]


def describe_length(max_length: int | None) -> str:
    return f"at most {max_length} tokens" if max_length else "no length limit"
