"""The labels of `task=chat`: questions and answers, captions, or whole conversations in the usual JSON forms."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.catalog.class_names import ClassFile
from pipeline.catalog.items import Item
from pipeline.catalog.kept import Lists, Texts
from pipeline.catalog.labels import Labels, Listing, OneClass
from pipeline.catalog.listed import Annotations, segment, usable_intervals
from pipeline.catalog.reading import known
from pipeline.catalog.tables.cells import as_list
from pipeline.catalog.tables.columns import NO_COLUMN
from pipeline.catalog.tables.header import plain_name
from pipeline.catalog.tables.sheet import cell_text
from pipeline.domains.language.choices import LISTS, Choices, choices_in, chosen_texts, in_question
from pipeline.errors import UserError
from pipeline.records import Catalog, Column, Entry

log = logging.getLogger(__name__)
TURNS = ("messages", "conversations", "conversation")
QUESTIONS = ("question", "questiontext", "questions", "q", "instruction", "query", "input")
ANSWERS = ("answer", "answertext", "answers", "response", "output", "completion")
CAPTIONS = ("caption", "captions", "text", "description", "prompt", "label")
CHOSEN = ("answerid", "answeridx", "answerindex", "correct", "correctanswer", "correctchoice")
ROLES = {"user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant", "system": "system"}
MARK = "<video>"
MARKS = re.compile(r"(<(video|image)>\s*)+")  # LLaVA's files have <image> for a video too
A_TURN = '{"role": "user", "content": "..."}'

Conversation = list[dict[str, str]]


class Conversations(Labels):
    """Each item has its last `question` and `answer`, and the turns before those as its `history`."""

    several_in_a_list = False
    made_columns = ("question", "answer", "history")
    optional_keys = (*TURNS, *QUESTIONS, *ANSWERS, *CAPTIONS, *LISTS, *"abcdefgh", "system")

    question: str  # the question to ask where the data has only an answer

    def label_column(self, named: str | None, target: str | None) -> str | None:
        return super().label_column(named, target) or NO_COLUMN

    def entries(self, annotations: Annotations) -> Listing:
        entries = []
        for row in usable_intervals(annotations).rows:
            cells = {**row.others, **({"answer": row.label} if row.label else {})}
            entries.append(segment(row)._replace(values={**cells, **row.entry.values}))
        return entries, None

    def adopt(self, listing: Listing, class_file: ClassFile | None) -> tuple[list[Entry], list[str]]:
        """Makes an entry of each conversation. If most items have no text, an item's class becomes its answer."""
        entries = listing[0]
        classified, classes = OneClass().adopt(listing, class_file)
        if len(classes) > 1 and 2 * sum(
            bool(_cell(entry.values, (*TURNS, *ANSWERS, *CAPTIONS))) for entry in entries
        ) < len(entries):
            entries = [entry._replace(values={**entry.values, "answer": entry.label or ""}) for entry in classified]
        if not known().as_begun:
            entries = _with_choices(entries)
        examples = [example for entry in entries for example in self._examples(entry._replace(label=None))]
        if all(self.lacks(example) and not example.fault for example in examples) and any(
            entry.split != "test" for entry in entries
        ):
            raise UserError(
                "task=chat found no answers. Give a table, or a file beside each video, with a question and an "
                "answer, a caption, or messages. If a column has another name, set data.columns.label to it."
            )
        unasked = [
            entry
            for entry in listing[0]
            if _cell(entry.values, ANSWERS) and not _cell(entry.values, (*QUESTIONS, "prompt"))
        ]
        if unasked:
            log.warning(
                f"{len(unasked):,} answers have no question, such as that of {unasked[0].path}, so they are asked "
                f'"{self.question}" (task.question). If a column has the questions, call it question.'
            )
        return examples, []

    def _examples(self, entry: Entry) -> list[Entry]:
        try:
            conversations = self._conversations(entry.values)
            if (system := _cell(entry.values, ["system"])) and not known().as_begun:
                opening = {"role": "system", "content": system}
                conversations = [
                    turns if turns[0]["role"] == "system" else [opening, *turns] for turns in conversations
                ]
            return [entry._replace(values={**entry.values, **_columns(turns)}) for turns in conversations]
        except ValueError as error:
            blank = {"question": "", "answer": "", "history": []}
            return [entry._replace(values={**entry.values, **blank}, fault=entry.fault or str(error))]

    def _conversations(self, values: Mapping[str, Any]) -> list[Conversation]:
        """Returns a row's conversations. A list of captions, or of questions and answers, gives one per element."""
        question, answer = _cell(values, QUESTIONS), _cell(values, ANSWERS)
        if question == _cell(values, ["instruction"]) and _cell(values, ["input"]) and not known().as_begun:
            question = f"{question}\n{_cell(values, ['input'])}"  # as Alpaca's form has it
        # If there is a column B, then A is a choice and not the answer.
        if _cell(values, ["q"]) and not _cell(values, ["b"]):
            answer = answer or _cell(values, ["a"])
        if question:
            answer = answer or _cell(values, ["label"])
        elif not answer:
            answer = _cell(values, CAPTIONS)
        elif (prompt := _cell(values, ["prompt"])) != _cell(values, ["caption"]):  # a NAME.txt serves as both
            question = prompt
        turns = _cell(values, TURNS)
        listed = as_list(turns or answer) or []
        if listed and all(isinstance(element, dict) and not _cell(element, ("role", "from")) for element in listed):
            return [conversation for element in listed for conversation in self._conversations(element)]
        if turns:
            return [_parsed(turns)]
        answers = listed if listed and all(isinstance(element, str) for element in listed) else [answer]
        asked = {"role": "user", "content": question or self.question}
        return [[asked, {"role": "assistant", "content": text.strip()}] for text in answers]

    def lacks(self, entry: Entry) -> str | None:
        return None if entry.values["answer"] else "no answer or caption"

    def columns(self, items: Sequence[Item], classes: list[str]) -> dict[str, Column]:
        values = {name: [item.entry.values[name] for item in items] for name in self.made_columns}
        return {
            "question": Texts(values["question"]),
            "answer": Texts(values["answer"]),
            "history": Lists(values["history"]),
        }

    def describe(self, catalogs: Mapping[str, Catalog]) -> str:
        catalog = next(iter(catalogs.values()), None)
        if not catalog:
            return ""
        question, answer = (catalog.columns[name][np.array([0])][0] for name in ("question", "answer"))
        return f"{catalog.path(0)} is asked {question[:200]!r}, and should answer {answer[:200]!r}."


def _with_choices(entries: list[Entry]) -> list[Entry]:
    choices = {
        at: parsed
        for at, entry in enumerate(entries)
        if _cell(entry.values, QUESTIONS) and (parsed := choices_in(entry.values))
    }
    given = {at: _cell(entries[at].values, (*ANSWERS, "label")) for at in choices}
    numbered = {at: _cell(entries[at].values, CHOSEN) for at in choices}
    texts = _chosen(entries, choices, given)
    if not texts:
        texts = _chosen(entries, choices, numbered, are_numbers=True)
    else:  # a number beside the answer may count from 0 or from 1
        shifts = {
            int(numbered[at]) - list(choices[at].values()).index(texts[at]) for at in texts if numbered[at].isdecimal()
        }
        if shifts not in (set(), {0}, {1}):
            raise UserError("The table has each answer twice, also as a number, and the two disagree. Remove one.")
    entries = list(entries)
    for at, row_choices in choices.items():
        question = _cell(entries[at].values, QUESTIONS)
        asked = in_question(question, row_choices)
        # A question that lists its own choices may ask for a letter.
        keeps_answer = asked == question and given[at] and not given[at].isdecimal()
        answer = given[at] if keeps_answer else texts.get(at, "")
        entries[at] = entries[at]._replace(values={**entries[at].values, "question": asked, "answer": answer})
    return entries


def _chosen(
    entries: list[Entry], choices: dict[int, Choices], cells: dict[int, str], *, are_numbers: bool = False
) -> dict[int, str]:
    """Returns the text of the choice that each filled cell names."""
    rows = [at for at, cell in cells.items() if cell]
    if not rows:
        return {}
    answers, example = [cells[at] for at in rows], entries[rows[0]].path
    return dict(zip(rows, chosen_texts(answers, [choices[at] for at in rows], example, are_numbers=are_numbers)))


def _cell(values: Mapping[str, Any], names: Sequence[str]) -> str:
    cells = {plain_name(str(name)): value for name, value in values.items()}
    return next(filter(None, (cell_text(cells.get(name)) for name in names)), "")


def _parsed(text: str) -> Conversation:
    """Parses a conversation. Turns have `role` and `content`, or LLaVA's `from` and `value`.

    The content is a text or a list of parts.
    """
    turns = []
    for turn in as_list(text) or [None]:
        keys = {str(key).lower(): value for key, value in turn.items()} if isinstance(turn, dict) else {}
        role = str(keys.get("role") or keys.get("from")).lower()
        content = keys["content"] if "content" in keys else keys.get("value")
        if role not in ROLES or content is None:
            raise ValueError(f"its conversation has {str(turn or text)[:60]}, and needs a list of turns like {A_TURN}")
        unlearnt = [
            key for key in ("weight", "loss", "train") if keys.get(key) in (0, False) and ROLES[role] == "assistant"
        ]
        if unlearnt and not known().as_begun:
            raise ValueError(
                f'its conversation leaves an answer out of training with "{unlearnt[0]}", and all are learnt'
            )
        parts = content if isinstance(content, list) else [content]
        turns.append({"role": ROLES[role], "content": "".join(map(_part_text, parts)).strip()})
    return turns


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return str(part)
    if part.get("type", "text") not in ("text", "video"):
        raise ValueError(
            f'its conversation has a part of the type "{part["type"]}", and may have only text and a video'
        )
    return MARK if part.get("type") == "video" else str(part.get("text") or "")


def _columns(turns: Conversation) -> dict[str, Any]:
    roles = [turn["role"] for turn in turns]
    if roles[-1] == "user":
        turns, roles = [*turns, {"role": "assistant", "content": ""}], [*roles, "assistant"]
    spoken = roles[1:] if roles[0] == "system" else roles
    if not spoken or spoken != ["user", "assistant"] * (len(spoken) // 2):
        raise ValueError(f"its conversation's turns are {', '.join(roles)[:80]}, and must go user, assistant and so on")
    first = roles.index("user")
    marked = MARKS.sub(MARK, turns[first]["content"])
    turns = [*turns[:first], {"role": "user", "content": marked.removeprefix(MARK)}, *turns[first + 1 :]]
    if marked.count(MARK) > 1 or any(MARK in turn["content"] for at, turn in enumerate(turns) if at != first):
        raise ValueError(f"its conversation has a {MARK} other than one in its first question")
    return {"question": turns[-2]["content"], "answer": turns[-1]["content"], "history": turns[:-2]}
