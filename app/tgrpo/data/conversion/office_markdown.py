"""anydoc's model of a document as light Markdown. Its own Markdown has escapes and links, and blanks merged cells."""

from collections.abc import Iterable

from anydoc import Block, Document, Inline, List, Table

from tgrpo.data.conversion.converted import fenced, item_number, pipe_table

_NUMBER_STYLES = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}


def as_markdown(document: Document) -> str:
    writer = _Writer({note.id: number for number, note in enumerate(document.notes, 1)})
    notes = (f"[^{number}]: {writer.blocks(note.blocks)}" for number, note in enumerate(document.notes, 1))
    return "\n\n".join([writer.blocks(document.blocks), *notes]).strip()


class _Writer:
    def __init__(self, note_numbers: dict[str, int]) -> None:
        self._note_numbers = note_numbers

    def blocks(self, blocks: Iterable[Block], between: str = "\n\n") -> str:
        return between.join(filter(None, map(self._block, blocks)))

    def _block(self, block: Block) -> str:
        if block.list:
            return self._list(block.list)
        if block.table:
            return self._table(block.table)
        if block.kind == "code_block":
            return fenced(block.text or "", block.lang or "")
        if block.kind == "math":
            return f"$${block.text}$$"
        text = self._inlines(block.content).strip() or self.blocks(block.blocks or ())
        return f"{'#' * (block.level or 1)} {' '.join(text.split())}" if text and block.kind == "heading" else text

    def _list(self, listed: List) -> str:
        lines = []
        for number, item in enumerate(listed.items, listed.start):
            counted = f"{item_number(number, _NUMBER_STYLES.get(listed.marker, '1'))}."
            label = item.marker_label or ("-" if listed.marker == "bullet" else counted)
            lines.append(f"{label} " + self.blocks(item.blocks, "\n").replace("\n", "\n  "))
        return "\n".join(lines)

    def _table(self, table: Table) -> str:
        """A merged cell is repeated in each place that it covers."""
        grid = table.grid
        texts = [[self.blocks(slot.cell.blocks) if slot.cell else "" for slot in row] for row in grid]
        if table.kind == "layout" or sum(map(len, texts)) == 1:
            return "\n\n".join(text for row in texts for text in row if text)
        for row, slots in zip(texts, grid, strict=True):
            for column, slot in enumerate(slots):
                if slot.origin_row is not None and slot.origin_col is not None:
                    row[column] = texts[slot.origin_row][slot.origin_col]
        return pipe_table(texts)

    def _inlines(self, inlines: Iterable[Inline] | None) -> str:
        return "".join(map(self._inline, inlines or ())).replace("~~~~", "")

    def _inline(self, inline: Inline) -> str:
        match inline.kind:
            case "math":
                return f"${inline.text}$"
            case "note_ref":
                return f"[^{self._note_numbers.get(inline.note_id or '', '')}]"
            case "line_break":
                return "\n"
            case "checkbox":
                return "[x] " if inline.checked else "[ ] "
            case "image":
                return f" {inline.alt} " if inline.alt else ""
        text = inline.text or self._inlines(inline.content)
        return f"~~{text}~~" if inline.style and inline.style.strike and text.strip() else text
