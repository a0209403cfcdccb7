"""Draws the README's chart from one run's copies."""

_BARS = {
    "ours": ("carbon-ingest", "#0b7a5a"),
    "psql": ("psql, to /dev/null", "#5b6570"),
    "connectorx+pyiceberg": ("ConnectorX and PyIceberg", "#9db4d0"),
    "dlt": ("dlt, best backend", "#d9a566"),
}
_LEFT, _LONGEST, _BAR, _TOP = 100, 600, 13, 62


def draw(results, path):
    scale = _LONGEST / max(each[tool].seconds for each in results.values() for tool in _BARS if tool in each)
    group = (len(_BARS) + 1) * _BAR
    parts = ['<text x="10" y="20" font-size="14" font-weight="bold">Seconds for a full copy (shorter is better)</text>']
    for index, (tool, (label, colour)) in enumerate(_BARS.items()):
        x = 10 + 180 * index
        parts.append(
            f'<rect x="{x}" y="33" width="11" height="11" fill="{colour}"/><text x="{x + 16}" y="43">{label}</text>'
        )
        for row, found in enumerate(results.values()):
            y, width = _TOP + row * group + index * _BAR, found[tool].seconds * scale if tool in found else 0
            said = f"{found[tool].seconds:.1f}" if tool in found else "failed"
            parts.append(f'<rect x="{_LEFT}" y="{y}" width="{width:.0f}" height="{_BAR - 2}" fill="{colour}"/>')
            parts.append(f'<text x="{_LEFT + width + 5:.0f}" y="{y + 10}">{said}</text>')
    parts += [
        f'<text x="10" y="{_TOP + row * group + 2 * _BAR + 3}">{table}</text>' for row, table in enumerate(results)
    ]
    frame = f'width="760" height="{_TOP + len(results) * group}" font-family="sans-serif" font-size="12" fill="#1f2328"'
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    path.write_text("\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', background, *parts, "</svg>\n"]))
