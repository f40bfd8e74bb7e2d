"""A self-contained HTML page that compares models on the same images."""

import base64
import io
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader
from PIL import Image

from segrow.report.pictures import class_colours
from segrow.report.tables import Table


def comparison_page(
    title: str,
    paragraphs: Sequence[str],
    table: Table,
    classes: Sequence[str],
    columns: Mapping[str, Sequence[Image.Image]],
    commands: str,
) -> str:
    """`columns` holds, under each heading, one picture for every image."""
    templates = Environment(loader=PackageLoader("segrow.report", "."), autoescape=True)
    return templates.get_template("comparison.html").render(
        title=title,
        paragraphs=paragraphs,
        table=table,
        legend=zip(classes, class_colours(classes), strict=True),
        headings=list(columns),
        rows=zip(*(map(_data_uri, column) for column in columns.values()), strict=True),
        commands=commands,
    )


def _data_uri(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
