"""`task=chat`."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pipeline.catalog.labels import Labels
from pipeline.domains.language.answers import AnswerWriter
from pipeline.domains.language.chat_model import ChatNetwork
from pipeline.domains.language.conversations import Conversations
from pipeline.errors import UserError
from pipeline.hub.fetching import processor_of
from pipeline.hub.prompts import IGNORE_INDEX
from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.models.network import Network
from pipeline.records import Catalog
from pipeline.tasks.base import Task
from pipeline.tasks.evaluation import Results
from pipeline.tasks.writers import PredictionWriter

NO_TOKEN = -1


class Chat(Task):
    """Learns to answer questions about a clip. It needs `model=chat` and `fields=[times,tokens]`. The loss is the mean
    over the tokens of a clip's answers. Validation also generates the last answer, and `exact_match` is the fraction of
    those answers that are right, ignoring letter case and punctuation.
    """

    headline = ("exact_match",)
    goal = "exact_match"
    report_sections = (f"{__package__}.report.AnswerExamples",)
    scores_untrained = True
    averages_views = False
    generates = True

    tokenizer: str  # the name or the absolute folder of the model
    question: str = "Describe this video."  # what is asked where the data has only a caption, an answer or a class
    answer_tokens: Annotated[int, Field(ge=1, le=8192)] = 64  # a generated answer ends after this many tokens

    def labels(self) -> Labels:
        return Conversations(question=self.question)

    def output_size(self, catalog: Catalog) -> int:
        return 1

    def build_network(self, network: Network, spec: BatchSpec) -> Network:
        if not isinstance(network, ChatNetwork):
            raise UserError("task=chat needs a model that writes text. Use experiment=chat.")
        return network

    def step(self, network: Any, batch: Batch) -> dict[str, Tensor]:
        values = {"loss": _loss(network, batch)} if "answer" in batch else {}
        if not network.training:
            values["scores"] = torch.stack([self._generated(network, batch, row) for row in range(len(batch))])
        return values

    def _generated(self, network: ChatNetwork, batch: Batch, row: int) -> Tensor:
        """Generates the tokens of the last answer, from the true conversation up to that point."""
        is_answer = (batch.labels[row] != IGNORE_INDEX).int()
        beginnings = (is_answer.diff() == 1).nonzero()[:, 0] + 1
        is_answered = "answer" in batch and batch["answer"][row]
        length = int(beginnings[-1] if is_answered else batch["attention_mask"][row].sum())
        prompt = batch["input_ids"][row, :length]
        tokens = network.answer(batch.inputs[row], batch["times"][row], prompt, self.answer_tokens)
        return nn.functional.pad(tokens, (0, self.answer_tokens - len(tokens)), value=NO_TOKEN)

    def metrics(self, results: Results) -> dict[str, float]:
        records = [record for record in self.predictions(results) if record["label"]]
        if not records:  # a test set without answers
            return {}
        truths = [_normalize_answer(record["label"]) for record in records]
        hits = [_normalize_answer(record["prediction"]) == truth for record, truth in zip(records, truths)]
        commonest = Counter(truths).most_common(1)[0][1]
        return results.means | {"exact_match": float(np.mean(hits)), "baseline_exact_match": commonest / len(truths)}

    def per_class(self, results: Results) -> dict[str, dict[str, float]]:
        return {}

    def predictions(self, results: Results) -> Iterator[dict[str, Any]]:
        tokenizer = processor_of(self.tokenizer).tokenizer
        columns = results.catalog.columns
        questions = columns["question"][results.items]
        answers = columns["answer"][results.items] if "answer" in columns else [""] * len(questions)
        for item, question, answer, tokens in zip(
            results.items.tolist(), questions, answers, results.scores.astype(int)
        ):
            text = tokenizer.decode(tokens[tokens != NO_TOKEN].tolist(), skip_special_tokens=True).strip()
            yield {"item": item, "question": question, "label": answer or None, "prediction": text}

    def describe(self, prediction: Mapping[str, Any]) -> str:
        return " ".join(prediction["prediction"].split())

    def prediction_writer(self) -> PredictionWriter:
        return AnswerWriter()


def _loss(network: ChatNetwork, batch: Batch) -> Tensor:
    """Returns each clip's mean loss over its answer tokens. The logits at a position predict the next token."""
    targets = batch.labels.masked_fill(batch["attention_mask"] == 0, IGNORE_INDEX)[:, 1:]
    places = (targets != IGNORE_INDEX).any(0).nonzero()[:, 0]
    if not len(places):  # as in the blank clip of a rank without clips. Each weight still needs a gradient.
        nothing = torch.stack([weight.sum() * 0 for weight in network.parameters() if weight.requires_grad]).sum()
        return nothing.float().expand(len(batch))
    fields = {name: batch[name] for name in ("times", "input_ids", "attention_mask")}
    logits = network(batch.inputs, **fields, places=places).float()
    losses = cross_entropy(logits.transpose(1, 2), targets[:, places], ignore_index=IGNORE_INDEX, reduction="none")
    return losses.sum(1) / (targets != IGNORE_INDEX).sum(1).clamp(min=1)


def _normalize_answer(text: str) -> str:
    return " ".join(re.findall(r"-?\d+(?:[.,:]\d+)*|\w+", text.casefold())) or text
