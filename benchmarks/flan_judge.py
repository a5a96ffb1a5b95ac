"""Flan-T5's probabilities for every ordered pair of Topical-Chat replies, as rows for `tgrpo audit --labels`.

The prompt was written once and not tuned. Verdicts are kept in the cache folder, since they take a while.
"""

import json
from collections import defaultdict
from itertools import permutations

from tgrpo.core.private_folders import cache_folder
from tgrpo.core.text import digest

MODEL = "google/flan-t5-large"
PROMPT = (
    "Two people are chatting.\n\n{dialogue}\n\nResponse A: {first}\n\nResponse B: {second}\n\n"
    "Which is the better thing to say next, Response A or Response B?"
)


class FlanJudge:
    def __init__(self):
        import torch
        import transformers

        self._torch, self._tokenizer = torch, transformers.AutoTokenizer.from_pretrained(MODEL)
        self._model = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL, dtype=torch.bfloat16).eval()
        (word, a), (_, b) = (self._tokenizer.encode(f"Response {name}")[:2] for name in "AB")
        self._start = torch.tensor([[self._model.config.decoder_start_token_id, word]])
        self._labels = self._model.lm_head.weight[[a, b]].float()  # bfloat16 logits would come in coarse steps
        self._model.lm_head = torch.nn.Identity()

    def chances(self, prompts):
        """Returns, for each prompt, the probability of "Response A" against "Response B"."""
        inputs = self._tokenizer(prompts, padding=True, return_tensors="pt")
        with self._torch.inference_mode():
            states = self._model(**inputs, decoder_input_ids=self._start.expand(len(prompts), -1)).logits[:, -1]
            return (states.float() @ self._labels.T).softmax(-1)[:, 0].tolist()


def judged_rows(file):
    """Yields a row for each dialogue, with people's mean overall rating of each reply and the judge's verdicts."""
    dialogues, judge = defaultdict(list), None
    for reply in json.loads(file.read_text()):
        dialogues[reply["source"].strip()].append(reply)
    for dialogue, replies in dialogues.items():
        answers = [reply["system_output"].strip() for reply in replies]
        pairs = list(permutations(range(len(answers)), 2))
        prompts = [PROMPT.format(dialogue=dialogue, first=answers[a], second=answers[b]) for a, b in pairs]
        if not (kept := cache_folder() / "flan" / f"{digest(MODEL, prompts)}.json").exists():
            judge = judge or FlanJudge()
            chances = [p for start in range(0, len(prompts), 5) for p in judge.chances(prompts[start : start + 5])]
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(json.dumps(chances))
        verdicts = [
            [a, b, 1 if p > 0.5 else 2, p] for (a, b), p in zip(pairs, json.loads(kept.read_text()), strict=True)
        ]
        scores = [reply["scores"]["overall"] for reply in replies]
        yield {"query": dialogue, "answers": answers, "scores": scores, "verdicts": verdicts}
