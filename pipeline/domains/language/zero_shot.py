"""`task=zero_shot`."""

import logging
import re
from typing import Any

from pydantic import field_validator

from pipeline.domains.language.video_text import Matcher
from pipeline.errors import UserError
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.builder import BatchBuilder
from pipeline.models.network import Network
from pipeline.records import Catalog
from pipeline.tasks.classification import Classification

log = logging.getLogger(__name__)
GAP = re.compile(r"\{\w*\}")


class ZeroShot(Classification):
    """One class for each item, found by matching the clip with a sentence for each class. It needs `model=video_text`.
    With `epochs=0` it is only validated. Training starts from those sentences.
    """

    scores_untrained = True

    prompt: str = "a video of {}"  # the sentence, where `{}` stands for the name of the class, in plain words
    # Better words for some classes, as in `'task.names={noFight: walking calmly}'`. They go into `prompt`.
    names: dict[str, str] | None = None

    @field_validator("prompt")
    @classmethod
    def _check_prompt(cls, prompt: str) -> str:
        if not GAP.search(prompt):
            raise ValueError('put {} where the name of the class goes, as in "task.prompt=a video of {}"')
        return prompt

    def sentences(self, classes: list[str]) -> list[str]:
        names = self.names or {}
        if unknown := names.keys() - set(classes):
            raise UserError(f'task.names: there is no class "{min(unknown)}", only {", ".join(classes)[:200]}.')
        if all(name.isdecimal() and name not in names for name in classes):
            raise UserError("The classes are only numbers. Name them with data.classes=FILE, or with task.names.")
        return [names.get(name, plain_words(name)).join(GAP.split(self.prompt)) for name in classes]

    def output_size(self, catalog: Catalog) -> int:
        if len(catalog.classes) < 2:
            raise UserError("task=zero_shot needs classes. List them in a file, one a line, and add data.classes=FILE.")
        return super().output_size(catalog)

    def build_network(self, network: Network, spec: BatchSpec) -> Network:
        if not isinstance(network, Matcher):
            raise UserError("task=zero_shot needs a model that knows text. Use model=video_text.")
        network.match(len(self.sentences(spec.classes)))
        return network

    def initialize(self, network: Any, builder: BatchBuilder) -> None:
        sentences = self.sentences(builder.catalog.classes)
        log.info(f"The classes are told apart by: {'; '.join(sentences[:4])}{'; ...' * (len(sentences) > 4)}")
        if network.settings.weights:
            log.warning("model.weights gives only the backbone, so the classes start from their sentences again.")
        network.texts = network.settings.embed_texts(sentences)


def plain_words(name: str) -> str:
    """ "ApplyEyeMakeup" and "apply_eye_makeup" both become "apply eye makeup"."""
    return " ".join(re.sub("(?<=[a-z])(?=[A-Z])|_", " ", name).lower().split())
