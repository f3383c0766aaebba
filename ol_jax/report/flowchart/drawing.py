"""A flowchart as SVG, on one upright page. Each box has a row of its own, so long names need only wrap."""

import html
import textwrap
import unicodedata

from ol_jax.report.flowchart.wording import Box, Line, Style, Wording, printable

PAGE_WIDTH, PAGE_HEIGHT = 718, 960
"""In pixels: what A4 and Letter both hold inside their margins."""
MARGIN, INDENT, PADDING, GAP, MIN_WIDTH = 14, 64, 8, 7, 430
INK, FAINT, STROKE = "#1b2330", "#566070", "#8792a2"
SIZES: dict[Style, float] = {"strong": 13, "plain": 13, "faint": 11}
EMS = {"mwMW%@": 0.85, "r()-": 0.33, " fijltI.,:;!|/'": 0.27}
"""The widths of the letters that are unusually wide or narrow."""
FILLS = {"order": ("#e6effc", "#1f62c9"), "question": ("#ffffff", STROKE)}
ANSWER_FILLS = ("#e2f4e9", "#fde8dc", "#fbf3cf", "#efe4f7", "#dff3f5", "#eceff3")


def svg_of(wording: Wording) -> str:
    """Its text is escaped, and it refers to nothing outside itself."""
    least = max(PAGE_WIDTH, 2 * MARGIN + INDENT * max(box.depth for box in wording.boxes) + MIN_WIDTH)
    # A wider sheet wraps fewer lines, and so a tall chart may have to shrink less.
    return max((_drawn(wording, least + more) for more in (0, 100, 200, 400)), key=lambda own: own[0])[1]


def _drawn(wording: Wording, width: int) -> tuple[float, str]:
    """The scale at which it fits the page, and the SVG."""
    shapes, y, room = list[str](), float(MARGIN), width - 2 * MARGIN

    def write(lines: list[Line], x: float, top: float, scale: float = 1) -> float:
        for line in lines:
            size = SIZES[line[0][0]] * scale
            spans = " ".join(_span(style, text) for style, text in line)
            fit = f'textLength="{scale * _width(line):.0f}" lengthAdjust="spacingAndGlyphs"'
            shapes.append(f'<text x="{x:g}" y="{top + size:g}" font-size="{size:g}" {fit}>{spans}</text>')
            top += round(1.25 * size)
        return top

    y = write(_wrapped([[("strong", wording.title)]], room / 1.4), MARGIN, y, 1.4) + 4
    y = write(_wrapped([[("plain", note)] for note in wording.notes], room), MARGIN, y) + GAP
    bottoms: list[float] = []
    for box in wording.boxes:
        x = MARGIN + INDENT * box.depth
        lines = _wrapped(box.lines, width - MARGIN - x - 2 * PADDING)
        place, bottom = len(shapes), write(lines, x + PADDING, y + 4) + 5
        shapes.insert(place, _frame(box, x, y, max(map(_width, lines)) + 2 * PADDING, bottom - y))
        if box.depth:
            shapes.append(_arrow(box, x, bottoms[box.depth - 1], y + 13))
        bottoms[box.depth :], y = [bottom], bottom + GAP
    shapes.append(f'<path d="M{MARGIN} {y + 4:g}h{room}" stroke="{STROKE}" stroke-width="0.5"/>')
    height = write(_wrapped([[("faint", own)] for own in wording.key], room), MARGIN, y + 10) + MARGIN
    scale = min(PAGE_WIDTH / width, PAGE_HEIGHT / height)
    return scale, "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height:g}" role="img" '
            f'width="{width * scale:.0f}" height="{height * scale:.0f}" fill="{INK}" '
            'font-family="Arial, Helvetica, Liberation Sans, sans-serif">',
            f"<title>{_escaped(wording.title)}</title>",
            '<rect width="100%" height="100%" fill="#ffffff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _frame(box: Box, x: float, y: float, width: float, height: float) -> str:
    fill, stroke = FILLS.get(box.kind, (ANSWER_FILLS[box.label % len(ANSWER_FILLS)], STROKE))
    return (
        f'<rect x="{x:g}" y="{y:g}" width="{width:.0f}" height="{height:g}" '
        f'rx="{12 if box.kind == "answer" else 2}" fill="{fill}" stroke="{stroke}"/>'
    )


def _arrow(box: Box, x: float, start: float, y: float) -> str:
    """Down from the parent and across, with the branch's words above and below the line."""
    left = x - INDENT + 10
    words = (
        f'<text x="{left + 4:g}" y="{y + drop:g}" font-size="{size}">{word}</text>'
        for word, drop, size in zip(box.branch, (-4, 11), (12, 10), strict=False)
    )
    return (
        f'<path d="M{left:g} {start:g}V{y:g}H{x - 5:g}" fill="none" stroke="{STROKE}" stroke-width="1.3"/>'
        f'<path d="M{x:g} {y:g}l-7 -3.5v7z" fill="{STROKE}"/>{"".join(words)}'
    )


def _span(style: Style, text: str) -> str:
    looks = {"strong": ' font-weight="bold"', "faint": f' fill="{FAINT}"'}.get(style, "")
    return f"<tspan{looks}>{_escaped(text)}</tspan>"


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _wrapped(lines: list[Line], room: float) -> list[Line]:
    def parts(style: Style, text: str) -> list[Line]:
        for letters in range(int(len(text) * room / _width([(style, text)])), 0, -1):
            found: list[Line] = [[(style, own)] for own in textwrap.wrap(text, letters)]
            if all(_width(own) <= room for own in found):
                break
        return found

    wrapped = (
        [line] if _width(line) <= room else [own for run in line for own in parts(*run)] for line in lines
    )
    return [line for own in wrapped for line in own]


def _width(line: Line) -> float:
    """About what Arial needs. The line is drawn at just this width, whichever font the reader has."""
    spaced = [(style, " " * bool(place) + text) for place, (style, text) in enumerate(line)]
    return sum(
        sum(map(_ems, text)) * SIZES[style] * (1.08 if style == "strong" else 1) for style, text in spaced
    )


def _ems(letter: str) -> float:
    if unicodedata.east_asian_width(letter) in "WF":
        return 1.0
    usual = 0.7 if letter.isupper() else 0.55
    return next((ems for letters, ems in EMS.items() if letter in letters), usual)
