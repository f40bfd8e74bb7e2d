import re


def test_the_demo_shows_forgetting_and_its_cure(cli, tmp_path):
    result = cli("demo", "--out", tmp_path)
    rows = (line.strip("| ").split("|") for line in result.out.splitlines() if line.startswith("|"))
    header, _, *body = ([cell.strip() for cell in row] for row in rows)
    table = {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in body}
    old, cyclist = (
        {k: float(v) for k, v in table[name].items()} for name in ("old classes", "cyclist")
    )
    assert old["finetune"] < old["before"] / 2
    assert old["graft"] > 0.97 * old["before"]
    assert old["saf"] > 0.9 * old["before saf"]
    assert cyclist["graft"] > 0.9 * cyclist["before"]
    assert min(float(table["cone"][method]) for method in ("graft", "saf")) > 50
    assert "generated" in result.out
    assert "segrow learn" in result.out
    photos, model = re.search(r"segrow label (.+) --out .+ --model (.+)", result.out).groups()
    assert (tmp_path / photos / "000.png").exists()
    assert (tmp_path / model / "manifest.json").exists()

    page = (tmp_path / "report.html").read_text()
    assert page.count('alt="before"') == 24
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert cli("demo", "--out", tmp_path).out == result.out
