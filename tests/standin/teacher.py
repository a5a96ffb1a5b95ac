"""A teacher that asks about "The X is Y." sentences, and runs the agent by a script. It intercepts the judge."""

import json
import re

from tests.standin.judges import chat_reply
from tests.standin.world import Answer, section


def teacher(tool="", first=()):
    """`tool` is called after the search, with the same words. `first` are questions that it writes on any excerpt."""

    def with_tools(body):
        if body["messages"][-1]["role"] == "tool":
            return Answer(chat_reply(f"It says {body['messages'][-1]['content']}"))
        function = body["tools"][0]["function"]
        arguments = json.dumps(dict.fromkeys(function["parameters"]["properties"], "ice"))
        said = chat_reply(None, finish="tool_calls")
        said["choices"][0]["message"]["tool_calls"] = [
            {"id": "t", "function": {"name": function["name"], "arguments": arguments}}
        ]
        return Answer(said)

    def reply(request):
        if "tools" in request.json:
            return with_tools(request.json)
        system, asked, *later = (message["content"] for message in request.json["messages"])
        if '{"scores"' in system:
            claims = re.findall(r"^Claim \d+: (.*)", section(asked, "answer"), re.MULTILINE)
            scores = [*(2 * (claim.removeprefix("It says ") in section(asked, "question")) for claim in claims), 0]
            return Answer(chat_reply(json.dumps({"scores": dict(enumerate(scores, 1))})))
        if '{"questions"' in system:
            title, facts = section(asked, "title"), re.findall(r"The\s(\w+)\sis\s(\w+)\.", section(asked, "excerpt"))
            rows = [
                {"question": f"What is the {k} of {title}?", "answer": v, "rubrics": [f"{k} {v}"]} for k, v in facts
            ]
            return Answer(chat_reply(json.dumps({"questions": [*first, *rows]})))
        if not (found := re.fullmatch(r"What is the (\w+) of (\w+)\?", asked)):
            return Answer(chat_reply("I would rather chat."))
        if len(later) < (4 if tool else 2):  # as real models do, it writes on past its call
            call = f'<call_tool name="{tool if later else "google_search"}">{found[2]}</call_tool>'
            return Answer(chat_reply(f"<think>{'Count' if later else 'Search'}.</think>{call}<tool_output>made up"))
        fact = re.search(rf"The {found[1]} is \w+\.", later[1])
        body = chat_reply(f"<answer>{fact[0] if fact else 'It is called Atlantis.'}</answer>")
        body["choices"][0]["message"]["reasoning_content"] = "Found."
        return Answer(body)

    return reply
