"""The one reader of judges' replies. It takes what can be read in only one way, and raises ValueError otherwise."""

from tgrpo.models.replies.objects import JsonObject
from tgrpo.models.replies.quotations import ReplyText
from tgrpo.models.replies.reader import Forms, read_json, read_reply, text_block

__all__ = [
    "Forms",
    "JsonObject",
    "ReplyText",
    "read_json",
    "read_reply",
    "text_block",
]
