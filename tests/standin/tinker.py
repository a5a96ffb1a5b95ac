"""Tinker's wire protocol, over the same scripted policy and audit as the Trio stand-in."""

import uuid
from urllib.parse import unquote

import numpy

from tests.standin.trio import NOW, REFERENCE_GAP, Training, logprobs_of
from tests.standin.world import MODEL, Answer, refusal

_FIXED = {
    "config": {},
    "dynamic_config": {},
    "session_heartbeat": {"type": "session_heartbeat"},
    "finish": {},
    "weights_info": {"base_model": MODEL, "is_lora": True, "lora_rank": 32},
}


def _ours(path):
    return path and path.replace("tinker://", "trio://")


class Tinker:
    def __init__(self, trio):
        self.trio, self.futures = trio, {}

    def _later(self, result):
        self.futures[name := uuid.uuid4().hex] = result
        return {"request_id": name}

    async def route(self, request):
        name, trio = request.path.rsplit("/", 1)[-1], self.trio
        if name == "forward_backward":
            return self._later(await self._backward(request.body))
        if request.method == "DELETE":
            trio.saves = {uri: save for uri, save in trio.saves.items() if not uri.endswith(f"/{name}")}
            return {}
        if name == "training_runs":
            runs = [] if "offset=0" not in request.target else sorted({save.run for save in trio.saves.values()})
            fixed = {"base_model": MODEL, "model_owner": "x", "is_lora": True, "last_request_time": NOW}
            cursor = {"offset": 0, "limit": 100, "total_count": len(runs)}
            return {"training_runs": [{"training_run_id": run, **fixed} for run in runs], "cursor": cursor}
        if name == "checkpoints":
            run, fixed = unquote(request.path.split("/")[-2]), {"checkpoint_type": "training", "time": NOW}
            paths = [uri.replace("trio://", "tinker://") for uri, save in trio.saves.items() if save.run == run]
            return {"checkpoints": [{"checkpoint_id": path, "tinker_path": path, **fixed} for path in paths]}
        if "/samplers/" in request.path:
            return {"sampler_id": name, "base_model": MODEL}
        body = request.json
        source = _ours(body.get("model_path") or (body.get("path") if name == "load_weights" else None))
        if source and source not in trio.saves:
            return refusal(404, "not_found", "no such checkpoint")
        updates = trio.saves[source].updates if source else ()
        match name:
            case "create_session":
                return {"session_id": uuid.uuid4().hex}
            case "retrieve_future":
                return self.futures[body["request_id"]]
            case "create_model" | "load_weights":
                model = f"{body['session_id']}:train:{body['model_seq_id']}"
                trio.trainings[model] = Training(updates)
                trio.opened.append(body)
                return self._later({"model_id": model})
            case "get_info":
                return {
                    "model_id": body["model_id"],
                    "model_data": {"model_name": MODEL},
                    "is_lora": True,
                    "lora_rank": 32,
                }
            case "create_sampling_session":
                trio.samplers[session := uuid.uuid4().hex] = len(updates)
                return {"sampling_session_id": session}
            case "asample":
                return self._later(await self._sample(body)) | {"sample_sequence_ids": [uuid.uuid4().hex]}
            case "optim_step":
                return self._later(await trio.apply(body["model_id"], "optimize_step", body))
            case "save_weights" | "save_weights_for_sampler":
                kind = "save_state" if name == "save_weights" else "save_weights"
                saved = await trio.apply(body["model_id"], kind, {"name": body["path"]})
                return self._later({"path": saved["checkpoint"]["uri"].replace("trio://", "tinker://")})
        return _FIXED.get(name, refusal(404, "not_found", f"the stand-in has no {request.path}"))

    async def _sample(self, body):
        from tinker.proto import tinker_public_pb2 as proto

        prompt = [token for chunk in body["prompt"]["chunks"] for token in chunk["tokens"]]
        tokens, _ = await self.trio.generate(
            prompt, body["sampling_params"], self.trio.samplers[body["sampling_session_id"]]
        )
        sequence = proto.SampledSequence(
            stop_reason=proto.STOP_REASON_STOP,
            tokens=numpy.array(tokens, numpy.int32).tobytes(),
            logprobs=numpy.float32(logprobs_of(tokens, len(prompt))).tobytes(),
        )
        scores = (numpy.float32(logprobs_of(prompt * bool(body.get("prompt_logprobs")))) - REFERENCE_GAP).tobytes()
        return _packed(proto.SampleResponse(sequences=[sequence], prompt_logprobs=scores))

    async def _backward(self, raw):
        from tinker.proto import tinker_public_pb2 as proto

        def values(tensor):
            kinds = {proto.DTYPE_INT64: numpy.int64, proto.DTYPE_INT32: numpy.int32}
            return numpy.frombuffer(tensor.dense, kinds.get(tensor.dtype, numpy.float32)).tolist()

        request = proto.ForwardBackwardRequest.FromString(raw)
        data = [{name: values(tensor) for name, tensor in datum.loss_fn_inputs.items()} for datum in request.data]
        inputs = [b"".join(chunk.encoded_text.tokens for chunk in datum.model_input) for datum in request.data]
        data = [
            datum
            | {
                "target_ids": datum["target_tokens"],
                "model_input": {"chunks": [{"tokens": numpy.frombuffer(raw, numpy.int32).tolist()}]},
            }
            for datum, raw in zip(data, inputs, strict=True)
        ]
        await self.trio.apply(
            request.model_id,
            "forward" if request.forward_only else "forward_backward",
            {"data": data, "loss": {"type": request.loss_fn}},
        )
        ends = numpy.cumsum([0] + [len(datum["target_ids"]) for datum in data])
        logprobs = proto.BatchedTensor(
            data=numpy.float32([value for datum in data for value in logprobs_of(datum["target_ids"], 1)]).tobytes(),
            offsets=(4 * ends).astype(numpy.int64).tobytes(),
            dtype=proto.DTYPE_FLOAT32,
        )
        outputs = [proto.ArrayRecord(fields={"logprobs": logprobs}, num_datums=len(data))]
        return _packed(proto.ForwardBackwardOutput(loss_fn_outputs=outputs, metrics={"loss:sum": 0}))


def _packed(message):
    return Answer(message.SerializeToString(), headers={"content-type": "application/x-protobuf"})
