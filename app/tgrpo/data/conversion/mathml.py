"""A MathML formula as one line of text."""

from turbohtml import Element

from tgrpo.data.conversion.converted import grouped

_FORMS = {
    "mfrac": "{}/{}",
    "mroot": "{}^(1/{})",
    **dict.fromkeys(("msup", "mover"), "{}^{}"),
    **dict.fromkeys(("msub", "munder"), "{}_{}"),
    **dict.fromkeys(("msubsup", "munderover"), "{}_{}^{}"),
}
_SEPARATORS = {"mtable": "; ", "mtr": ", ", "mfenced": ", ", "mmultiscripts": " "}
_UNSEEN = dict.fromkeys(range(0x2061, 0x2065), " ")  # such as the invisible times


def formula(math: Element) -> str:
    """Returns the TeX that the formula was made from, if it tells, and otherwise a form such as (a+b)/x^2."""
    source = math.select_one('annotation[encoding*="tex" i]')
    return f"${((source.text if source else math.attr('alttext')) or _linear(math)).strip()}$"


def _linear(element: Element) -> str:
    tag = element.tag.rpartition(":")[2]
    if tag.startswith("annotation") or tag == "mphantom":
        return ""
    children = (child for child in element if isinstance(child, Element) or child.text.strip())
    if not (parts := [_linear(c) if isinstance(c, Element) else c.text.strip().translate(_UNSEEN) for c in children]):
        return ""
    if (form := _FORMS.get(tag)) and form.count("{}") == len(parts):
        return form.format(*map(grouped, parts))
    text = parts[0]
    for part in parts[1:]:
        text += _SEPARATORS.get(tag, " " * (text[-1:].isalnum() and part[:1].isalnum())) + part
    return f"sqrt({text})" if tag == "msqrt" else f"({text})" if tag in ("mfenced", "mtable") else text
