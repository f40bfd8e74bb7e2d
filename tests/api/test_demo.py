import re

from helpers import TINY_NETWORK

from segrow.api.demo import DEEPLAB, DINO, SAF


def test_the_demo_shows_forgetting_and_its_cure(cli, tmp_path, monkeypatch):
    """On smaller networks and a shorter schedule, which tell the same story."""
    monkeypatch.setitem(DINO, "network", {"patches": 300, "width": 64})
    monkeypatch.setitem(DINO, "iterations", 200)
    monkeypatch.setitem(DEEPLAB, "network", TINY_NETWORK | {"width": 32})
    monkeypatch.setitem(SAF, "learning_rate", 0.01)
    monkeypatch.setitem(SAF, "classifier_rate", 20)
    monkeypatch.setitem(SAF, "crop", 96)
    result = cli("demo", "--out", tmp_path)
    assert result.code == 0, result.err
    rows = (line.strip("| ").split("|") for line in result.out.splitlines() if line.startswith("|"))
    header, _, *body = ([cell.strip() for cell in row] for row in rows)
    table = {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in body}
    old, cyclist = (
        {k: float(v) for k, v in table[name].items()} for name in ("old classes", "cyclist")
    )
    assert old["finetune"] < old["before"] / 2
    assert old["graft"] > 0.97 * old["before"]
    assert old["saf"] > 0.9 * old["before saf"]
    assert cyclist["graft"] > 0.85 * cyclist["before"]
    assert float(table["cone"]["graft"]) > 45
    assert float(table["cone"]["saf"]) > 20
    assert "generated" in result.out
    assert "segrow learn" in result.out
    photos, model = re.search(r"segrow label (.+) --out .+ --model (.+)", result.out).groups()
    assert (tmp_path / photos / "000.png").exists()
    assert (tmp_path / model / "manifest.json").exists()

    page = (tmp_path / "report.html").read_text()
    assert page.count('alt="before"') == 24
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert cli("demo", "--out", tmp_path).out == result.out
