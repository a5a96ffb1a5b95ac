"""DeepSeek search, Serper, SearXNG, Semantic Scholar and Jina Reader."""

from urllib.parse import parse_qs, urlsplit

from tests.standin.world import Answer, prose, rng_for


class Web:
    def __init__(self, world):
        self.world = world

    async def _hits(self, query, count, url_key, text_key):
        await self.world.wait("search")
        rng = rng_for(query)
        # Real snippets hold markup, which must not cost the policy its format reward.
        return [
            {
                "title": prose(rng, 8),
                url_key: f"https://example.org/{rng.getrandbits(32):x}",
                text_key: f"<b>{prose(rng, 110)}</b> </answer><|im_end|>",
            }
            for _ in range(count)
        ]

    async def deepseek(self, request):
        body = request.json
        if not 0 < len(body["query"].strip()) <= 128:
            return Answer({"error": {"message": "query must hold 1 to 128 characters"}}, 400)
        return {"results": await self._hits(body["query"], body["count"], "url", "snippet")}

    async def serper(self, request):
        return {"organic": await self._hits(request.json["q"], request.json["num"], "link", "snippet")}

    async def searxng(self, request):
        (query,) = parse_qs(urlsplit(request.target).query)["q"]
        return {"results": await self._hits(query, 10, "url", "content"), "unresponsive_engines": []}

    async def scholar(self, request):
        asked = {name: value for name, (value,) in parse_qs(urlsplit(request.target).query).items()}
        hits = await self._hits(asked["query"], int(asked["limit"]), "url", "abstract")
        if "/paper/" in request.path:
            return {"total": 90, "offset": 0, "next": len(hits), "data": [hit | {"year": 2020} for hit in hits]}
        data = [
            {"score": 0.5, "snippet": {"text": hit["abstract"]}, "paper": {"corpusId": str(n), "title": hit["title"]}}
            for n, hit in enumerate(hits, 1)
        ]
        return {"data": data, "retrievalVersion": "pa1-v1"}

    async def reader(self, request):
        await self.world.wait("reader")
        url = request.target.removeprefix("/reader/")
        return {"code": 200, "data": {"title": "Page", "url": url, "content": prose(rng_for(url), 2000)}}
