"""A Markdown extension that turns the pages' LaTeX into MathML, which a browser shows without scripts or a network."""

import html
import re

from latex2mathml.converter import convert
from markdown import Extension
from markdown.postprocessors import Postprocessor

# As pymdownx.arithmatex marks a formula: a span within a line, and a div for one that stands alone.
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def as_mathml(match):
    tag, latex = match.groups()
    formula = convert(html.unescape(latex), display="block" if tag == "div" else "inline")
    return f'<{tag} class="arithmatex">{formula}</{tag}>'


class Formulas(Postprocessor):
    def run(self, text):
        return FORMULA.sub(as_mathml, text)


class Mathematics(Extension):
    def extendMarkdown(self, md):
        md.postprocessors.register(Formulas(md), "mathematics", priority=0)
