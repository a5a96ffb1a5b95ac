"""The one reader of judges' replies. It takes what can be read in only one way, and raises ValueError otherwise."""

from tgrpo.core.values import list_from, number_from, scores_from, truth_from, words_from
from tgrpo.models.replies.objects import JsonObject
from tgrpo.models.replies.quotations import ReplyText
from tgrpo.models.replies.reader import Forms, read_json, read_reply, text_block

__all__ = [
    "Forms",
    "JsonObject",
    "ReplyText",
    "list_from",
    "number_from",
    "read_json",
    "read_reply",
    "scores_from",
    "text_block",
    "truth_from",
    "words_from",
]
