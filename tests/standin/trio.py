"""Trio's wire protocol, with a scripted policy and an audit of what each saved state was trained on."""

import asyncio
import json
import re
import statistics
import struct
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby

import msgpack
from huggingface_hub import snapshot_download

from tests.standin.world import MARK, MODEL, Answer, prose, refusal, rng_for, zipf
from tgrpo.models.tokenizer import load_tokenizer

REFERENCE_GAP = 0.25  # how much less likely every token is when scored than when sampled
_PLAIN_TOKENS = range(256, 40_000)
_ZIPF = zipf(len(_PLAIN_TOKENS))
NOW = "2026-01-01T00:00:00Z"
_FIXED = {
    "close": {},
    "heartbeat": {},
    "verify": {
        **dict.fromkeys(("api_key_tid", "user_cuid", "username", "workspace_cuid", "workspace_name"), "x"),
        **dict.fromkeys(("api_key_name", "display_name", "expires_at")),
        "workspace_type": "personal",
    },
    "bootstrap": {"compatibility": {"status": "compatible", "sdk_version": "0.2.9"}, "notices": []},
    "service-sessions": {"service_session_cuid": "s", "workspace_cuid": "w", "status": "ACTIVE", "created_at": NOW},
}


@dataclass
class Save:
    updates: tuple
    run: str
    expires: float
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass
class Training:
    updates: tuple  # each is the list of examples of one optimizer step
    pending: list = field(default_factory=list)


def logprobs_of(tokens, start=0):
    """Each depends on the token and on its position, so that a shift by one token shows."""
    return [-(1 + (token * 31 + position * 17) % 97) / 64 for position, token in enumerate(tokens, start)]


def _tokens(model_input):
    return [token for chunk in model_input["chunks"] for token in chunk["tokens"]]


def in_hermes_form(asked, begun, calls, answer, rng):
    """Returns the start and the rest of a reply that calls each tool in turn, and then answers.

    The answer goes through a tool if the agent requires one.
    """
    tools = [json.loads(line) for line in asked.partition("<tools>\n")[2].partition("</tools>")[0].splitlines()]
    made = asked.count("<tool_response>") + asked.count("Observation:\n")
    working = [tool for tool in tools if not tool["name"].startswith("final")]
    if made >= calls and not begun.strip():
        text = json.dumps({"answer": answer()}) if "JSON schema" in asked else answer()
    else:
        tool, value = (
            (tools[-1], answer()) if made >= calls else (working[made % len(working)], f"{rng.getrandbits(40):x}")
        )
        named = re.search(r'"name": "(\w+)"', begun)
        tool = next(each for each in tools if each["name"] == named[1]) if named else tool
        call = {"name": tool["name"], "arguments": dict.fromkeys([*tool["parameters"]["properties"]][:1], value)}
        text = f"<tool_call>{json.dumps(call)}</tool_call>".removeprefix(begun.strip())
    return text[:3], text[3:]


class Trio:
    def __init__(self, world, url):
        self.world, self.url = world, url
        self.tokenizer = load_tokenizer(MODEL)
        self.answer_words = 6.3  # the log of an answer's typical length
        self.has_real_sizes = False  # whether answers are 20 KB of the tokenizer's words, and not a few that repeat
        self.answers_as_the_built_in = False  # whether an agent with its two tools gets the same sort of turns
        self.native_calls = 2  # of tools, before it answers an agent that offers them
        self.trainer_length, self.answer_suffix = 32768, ""
        self.after_the_end = ""  # what the sampler goes on to write after its end token, as SkyRL does
        self.faults = Counter()  # of the examples that it was asked to train on
        self.on_event = lambda kind, moment: None  # may return True, to fail the event at that moment
        self.saves, self.names, self.trainings, self.samplers, self.events = {}, set(), {}, {}, {}
        self.sampled = {}  # a turn's position and tokens, hashed -> updates behind the weights that wrote it
        self.opened, self.losses, self.optimizer_steps, self.update_times = [], [], [], []
        self._gpu = asyncio.Lock()

    async def route(self, request):
        last = request.path.rsplit("/", 1)[-1]
        if last == "events":
            return await self.world.serve("events", request, self._event)
        if last == "sample":
            return await self.world.serve("sample", request, self._sample)
        if answer := self.world.fault("control", request):
            return answer
        if last in ("training-runs", "sampling-runs"):
            return self._open("trainer" if last == "training-runs" else "sampler", request.json)
        if last == "by-checkpoint-uri":
            flags = dict.fromkeys(("train_mlp", "train_attn", "train_unembed"), True)
            return {"base_model": MODEL, "lora_rank": 32, **flags}
        if last == "checkpoints":
            is_all = request.path.endswith("/v1/checkpoints")
            return self._list(
                None if is_all else request.path.split("/")[-2], "offset=0" not in request.target and is_all
            )
        if last == "download-url":
            source = {
                "url": f"{self.url}/files/weights",
                "expires_at": "2099-01-01T00:00:00Z",
                "source": "object_storage",
            }
            return source | {"checkpoint_status": "READY", "tls_cert_pem": None, "tls_not_after": None}
        if request.method == "DELETE":
            self.saves = {uri: save for uri, save in self.saves.items() if save.id != last}
            return {}
        return _FIXED.get(last, refusal(404, "not_found", f"the stand-in has no {request.path}"))

    def _exists(self, uri):
        return uri in self.saves and self.saves[uri].expires > time.time()

    def _open(self, role, body):
        source, run = body.get("source_checkpoint_uri"), uuid.uuid4().hex[:12]
        if source and not self._exists(source):
            return refusal(404, "checkpoint_not_found", "no such checkpoint")
        updates = self.saves[source].updates if source else ()
        length = self.trainer_length if role == "trainer" else 32768
        if role == "trainer":
            self.trainings[run] = Training(updates)
            self.opened.append(body)
        else:
            self.samplers[run] = (source, len(updates))
        return {
            **dict.fromkeys(("training_run_cuid", "sampling_run_cuid"), run),
            **dict.fromkeys(("service_session_cuid", "workspace_cuid", "model_spec_cuid"), "x"),
            "status": "RUNNING",
            "run_index": 0,
            "model_alias": MODEL,
            "model_id": snapshot_download(MODEL, local_files_only=True, allow_patterns=["tokenizer*"]),
            "created_at": NOW,
            role: {"max_batch_size": 64, "max_tokens_per_request": 131072, "max_seq_len": length},
            "actor": {"actor_cuid": run, "endpoint": self.url, "connect_mode": "direct", "tls_enabled": False},
            "actor_jwt": {"token": run, "expires_at": "2099-01-01T00:00:00Z"},
        }

    def _list(self, run, is_past_the_end):
        names = ("cuid", "name", "status", "model", "base_model", "model_spec_cuid", "task_id", "task_status", "path")
        items = [
            {
                **dict.fromkeys(names, "x"),
                **dict.fromkeys(("created_at", "task_created_at"), NOW),
                "checkpoint_cuid": save.id,
                "training_run_cuid": save.run,
                "checkpoint_type": "SAMPLER" if "/sampler_weights/" in uri else "TRAINING",
                "checkpoint_uri": uri,
                "lora_rank": 32,
                "is_uploaded": True,
                "size_bytes": 25_000_000,
            }
            for uri, save in self.saves.items()
            if run in (None, save.run) and not is_past_the_end
        ]
        return {"checkpoints": items, "cursor": {"offset": 0, "limit": max(len(items), 200), "total": len(items)}}

    def _turn(self, calls, rng):
        """After its `<think>`: a thought, then a tool call or the answer."""
        tag = f"{rng.getrandbits(40):010x}"
        thought = f"{tag} {prose(rng, rng.lognormvariate(4.0, 0.5))}</think>\n"
        if calls == 0 or rng.random() < (0.85 if calls < 4 else 0.2):
            if calls and rng.random() < 0.25:
                return f'{thought}<call_tool name="browse_webpage">https://example.org/{tag}</call_tool>'
            return f'{thought}<call_tool name="google_search">evidence {tag}</call_tool>'
        return f"{thought}<answer>{self._report(tag, rng)}</answer>"

    def _report(self, tag, rng):
        report = prose(rng, rng.lognormvariate(self.answer_words, 0.45))
        if self.has_real_sizes:
            report = self.tokenizer.decode(rng.choices(_PLAIN_TOKENS, cum_weights=_ZIPF, k=4500)).replace("<", " ")
        return f"[[q={rng.gauss(0, 1):+.2f} #{tag}]] {report}{self.answer_suffix}"

    def reply(self, asked, rng):
        """For a task without tools."""
        return self._report(f"{rng.getrandbits(40):010x}", rng)

    async def _sample(self, request):
        body, (source, updates) = request.json, self.samplers[request.path.split("/")[-2]]
        if source and not self._exists(source):
            return refusal(404, "checkpoint_not_found", "these weights were deleted")
        prompt = _tokens(body["prompt"])
        if body.get("return_prompt_logprobs"):
            sequence, usage = (
                {"tokens": [5], "logprobs": [], "text": None, "stop_reason": "length"},
                {"input_tokens": 1, "output_tokens": 1},
            )
            return {
                "sequences": [sequence],
                "usage": usage,
                "prompt_logprobs": [None, *(value - REFERENCE_GAP for value in logprobs_of(prompt)[1:])],
            }
        tokens, reason = await self.generate(prompt, body["sampling_params"], updates)
        sequence = {"tokens": tokens, "logprobs": logprobs_of(tokens, len(prompt)), "text": None, "stop_reason": reason}
        return {"sequences": [sequence], "usage": {"input_tokens": len(prompt), "output_tokens": len(tokens)}}

    async def generate(self, prompt, parameters, updates):
        encode = self.tokenizer.encode
        asked, _, response = self.tokenizer.decode(prompt).rpartition("<|im_start|>assistant")
        calls = response.count("</call_tool>")
        seed = (asked, updates) if parameters.get("temperature") == 0 else parameters.get("seed")
        rng = rng_for(seed, calls)
        if "<tools>" in asked and self.answers_as_the_built_in:
            turn = self._turn(calls := asked.count("<tool_response>"), rng_for(seed, calls))
            call = r'<tool_call>{"name": "\1", "arguments": {"text": "\2"}}</tool_call>'
            opening, text = encode("<think>"), re.sub(r'<call_tool name="(\w+)">(.*)</call_tool>', call, turn)
        elif "<tools>" in asked:
            opening, text = in_hermes_form(asked, response, self.native_calls, lambda: self.reply(asked, rng), rng)
            opening = [token for letter in opening for token in encode(letter)]  # as no tokenizer would split it
        else:
            text = self._turn(calls, rng) if parameters.get("stop") else f"Hm.</think>{self.reply(asked, rng)}"
            # "<think>" is split unusually, so a client that re-tokenises text is found out.
            opening = [] if response.rstrip().endswith("<think>") else encode("<th") + encode("in") + encode("k>")
        whole = opening + encode(text) + ([self.tokenizer.end_token] if not text.endswith("</call_tool>") else [])
        tokens = whole[: parameters["max_tokens"]]
        self.sampled.setdefault(hash((len(prompt), *tokens)), updates)
        if tokens[-1] == self.tokenizer.end_token and self.after_the_end:
            whole = tokens = (tokens + encode(self.after_the_end))[: parameters["max_tokens"]]
        await self.world.wait("first_token")
        await self.world.wait("token", len(tokens))
        return tokens, "stop" if tokens == whole else "length"

    async def _event(self, request):
        body, run = msgpack.unpackb(request.body), request.headers["authorization"].split()[-1]
        async with self._gpu:
            if body["event_id"] not in self.events:  # a resent event is applied once
                head = {key: body[key] for key in ("version", "event_id", "type")}
                outcome = await self._outcome(run, body["type"].removeprefix("trainer."), body["payload"])
                reply = head | outcome | {"usage": {"input_tokens": 0, "output_tokens": 0}}
                self.events = dict(list(self.events.items())[-50:]) | {body["event_id"]: msgpack.packb(reply)}
            return Answer(self.events[body["event_id"]], headers={"content-type": "application/msgpack"})

    async def _outcome(self, run, kind, payload):
        def failed(code):
            return {"status": "failed", "error": {"code": code, "message": f"{kind} failed"}}

        if self.on_event(kind, "before"):
            return failed("internal_error")
        if kind.startswith("save") and (kind, payload["name"]) in self.names:
            return failed("checkpoint_name_conflict")
        result = await self.apply(run, kind, payload)
        return failed("internal_error") if self.on_event(kind, "after") else {"status": "succeeded", "result": result}

    async def apply(self, run, kind, payload):
        training = self.trainings[run]
        if kind.startswith("forward"):
            sizes = [len(datum["target_ids"]) for datum in payload["data"]]
            self.world.calls[f"{kind}_tokens"] += sum(sizes)
            await self.world.wait("forward_token" if kind == "forward" else "backward_token", sum(sizes))
            if kind == "forward_backward":
                training.pending += [self._audit(datum, len(training.updates)) for datum in payload["data"]]
                self.losses.append(payload["loss"])
            rows = [
                {
                    "logprobs": {
                        "dtype": "<f4",
                        "shape": [n],
                        "encoding": "raw_le",
                        "data": struct.pack(f"<{n}f", *values),
                    }
                }
                for n, values in zip(sizes, (logprobs_of(d["target_ids"], 1) for d in payload["data"]), strict=True)
            ]
            return {"loss_fn_outputs": rows, "metrics": {"loss_sum": 0.0, "loss_mean": 0.0, "token_count": sum(sizes)}}
        if kind == "optimize_step":
            training.updates, training.pending = (*training.updates, training.pending), []
            self.optimizer_steps.append(payload)
            self.update_times.append(time.time())
            return {"metrics": {}}
        if kind.startswith("save"):
            uri = f"trio://run_{run}/{'weights' if kind == 'save_state' else 'sampler_weights'}/{payload['name']}"
            self.names.add((kind, payload["name"]))
            await self.world.wait("save")
            self.saves[uri] = Save(training.updates, run, time.time() + (payload.get("ttl_seconds") or 1e9))
            return {"checkpoint": {"uri": uri, "size_bytes": 1}}
        return {}

    def _audit(self, datum, updates):
        """What one training example really teaches."""
        weights = datum.get("advantages") or datum["weights"]
        targets = datum["target_ids"]
        runs = [list(run) for trained, run in groupby(range(len(targets)), key=lambda i: weights[i] != 0) if trained]
        spans = [(run[0] + 1, *(targets[i] for i in run)) for run in runs]
        trained, expected = [i for run in runs for i in run], logprobs_of(targets, 1)
        self.faults["inputs_not_shifted_by_one"] += _tokens(datum["model_input"])[1:] != list(targets[:-1])
        self.faults["logprobs_of_other_tokens"] += any(
            datum["logprobs"][i] != expected[i] for i in trained if datum.get("logprobs")
        )
        self.faults["trained_past_the_end"] += any(self.tokenizer.end_token in span[1:-1] for span in spans)
        mark = MARK.search(self.tokenizer.decode(spans[-1][1:])) if spans else None
        return {
            "id": hash(tuple(datum["target_ids"])),
            "spans": [hash(span) for span in spans],
            "foreign": sum(hash(span) not in self.sampled for span in spans),
            "lag": max((updates - self.sampled.get(hash(span), updates) for span in spans), default=0),
            "weight": next((weight for weight in weights if weight), 0.0),
            "tokens": len(trained),
            "quality": float(mark[1]) if mark else None,
        }

    def audit(self, uri):
        """Of everything that went into one saved state."""
        updates = self.saves[uri].updates
        examples = [example for update in updates for example in update]
        rated = [(e["weight"], e["quality"]) for e in examples if e["quality"] is not None]
        return {
            "updates": len(updates),
            "examples": len(examples),
            "trained_twice": len(examples) - len({example["id"] for example in examples}),
            "spans_trained_twice": sum(n - 1 for n in Counter(span for e in examples for span in e["spans"]).values()),
            "spans_never_sampled": sum(example["foreign"] for example in examples),
            "max_lag": max((example["lag"] for example in examples), default=0),
            "weight_quality_correlation": statistics.correlation(*zip(*rated, strict=True)) if len(rated) > 2 else None,
        }
