"""Two yardsticks for step time: `python -m benchmarks.baselines recipe|bare STEPS STALENESS`.

Both use the pipeline's own agent, clients, prompt and seeds, so they send the stand-in the same work as it does.
`recipe` keeps the recipe's order of work: turns behind a barrier, 16 requests at a time, matches one by one, and an
extra forward pass. `bare` is one process with no queue, no journal and no saved optimizer state.
"""

import asyncio
import sys
from contextlib import nullcontext
from pathlib import Path

import pytrio

from tests.standin import MODEL
from tgrpo.agents.agent import Agent, begin
from tgrpo.agents.tasks.research import RESEARCH
from tgrpo.core.records import Weights
from tgrpo.core.settings.environment import load_environment
from tgrpo.core.settings.loading import build_config, file_layer
from tgrpo.core.text import seed_from
from tgrpo.data.questions import read_questions
from tgrpo.models.examples import examples_of
from tgrpo.models.tokenizer import load_tokenizer
from tgrpo.models.trio import TrioSampler, connect
from tgrpo.rewards.judges.jev import build as build_judge
from tgrpo.rewards.schedules import round_robin_pairs
from tgrpo.tools.toolbox import make_toolbox

SIZE = 8


class Barrier:
    """Opens when every rollout that is still running has reached it."""

    def __init__(self, running):
        self.running, self.waiting, self.opened = running, 0, asyncio.Event()

    async def reach(self, leaving=False):
        opened = self.opened
        self.running -= leaving
        self.waiting += not leaving
        if self.waiting == self.running:
            self.waiting, self.opened = 0, asyncio.Event()
            opened.set()
        if not leaving:
            await opened.wait()


class Loop:
    def __init__(self, recipe):
        environment = load_environment()
        self.recipe, self.config = recipe, build_config([file_layer("recipe")], environment)
        self.tokenizer = load_tokenizer(MODEL)
        self.sampler, self.questions = (
            TrioSampler(MODEL, 16 if recipe else 128),
            read_questions(Path(self.config.data.path)),
        )
        self.tools, self.judge = (
            make_toolbox(self.config, environment),
            build_judge(self.config.judge, environment),
        )
        self.trainer = connect(1).create_lora_training_client(MODEL)
        self.trainer.get_tokenizer = lambda: self.tokenizer
        self.threads = asyncio.Semaphore(16) if recipe else nullcontext()

    async def roll_out(self, question, name, weights, barrier):
        async def use_tool(call):
            async with self.threads:
                return await self.tools.use(call)

        async def between(_, leaving=False):
            if self.recipe:
                await barrier.reach(leaving)

        agent = Agent(
            RESEARCH.renderer(self.tokenizer),
            RESEARCH,
            self.config.rollout,
            lambda asked: self.sampler.sample(weights, asked),
            use_tool,
        )
        start = begin(agent.renderer, RESEARCH, RESEARCH.system_prompt, question, weights)
        rollout = await agent.run(start, seed_from(self.config.policy.seed, name), between)
        await between(rollout, leaving=True)
        return rollout

    async def play(self, question, first, second):
        answers = (await first).entry.answer, (await second).entry.answer
        if all(answers) or self.recipe:  # the recipe sends blank answers to the judge too
            await self.judge.compare(question, *answers)

    async def collect(self, step, weights):
        barrier, rollouts, matches = Barrier(SIZE * SIZE), [], []
        for number, question in enumerate(self.questions[(step - 1) * SIZE : step * SIZE]):
            names = [f"step-{step}/question-{number}/rollout-{slot}" for slot in range(SIZE)]
            group = [asyncio.ensure_future(self.roll_out(question, name, weights, barrier)) for name in names]
            rollouts += group
            matches += [self.play(question, group[a], group[b]) for a, b in round_robin_pairs(SIZE)]
        if self.recipe:
            await asyncio.gather(*rollouts)
            for match in matches:
                await match
        else:
            await asyncio.gather(*matches)
        return [rollout.result() for rollout in rollouts]

    async def update(self, step, rollouts):
        data = []
        for example in (example for rollout in rollouts for example in examples_of(rollout)):
            trained = set(example.positions)
            weights = [float(index in trained) for index in range(len(example.targets))]
            inputs = {"target_tokens": list(example.targets), "weights": weights}
            data.append(
                pytrio.Datum(model_input=pytrio.ModelInput.from_ints(list(example.inputs)), loss_fn_inputs=inputs)
            )
        if self.recipe:
            await (await self.trainer.forward_async(data, "cross_entropy"))
        await (await self.trainer.forward_backward_async(data, "cross_entropy"))
        await (await self.trainer.optim_step_async(pytrio.AdamParams()))
        saved = await (await self.trainer.save_weights_for_sampler_async(f"step-{step}"))
        return Weights(step=step, sampler_path=saved.path)

    async def run(self, steps, staleness):
        weights, ahead = Weights(), {}
        for step in range(1, steps + 1):
            for later in range(step, min(step + staleness, steps) + 1):
                if later not in ahead:
                    ahead[later] = asyncio.ensure_future(self.collect(later, weights))
            weights = await self.update(step, await ahead.pop(step))


if __name__ == "__main__":
    asyncio.run(Loop(recipe=sys.argv[1] == "recipe").run(int(sys.argv[2]), int(sys.argv[3])))
