"""Compares the cautious token count with real tokenizers, and refits the letter triples that it rests on.

    python benchmarks/token_estimates.py TOKENIZER.json ...    # needs the tokenizers package
    python benchmarks/token_estimates.py --refit

The texts are the translated messages under /usr/share/locale, and English, code and encoded data made here.
"""

import base64
import gettext
import json
import random
import re
import string
import sys
from collections import Counter
from pathlib import Path

from pointsman.calls import tokens

ROOT = Path(__file__).parent.parent
KEPT = 1500


def english():
    files = (*ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/data/goals-*.jsonl"))
    return " ".join(file.read_text() for file in sorted(files))


def refit():
    triples = Counter()
    for word, count in Counter(re.findall(r"[a-z]{2,}", english().lower())).items():
        for start in range(len(word) - 1):
            triples[f"_{word}"[start : start + 3]] += count**0.5
    kept = sorted(triple for triple, _ in triples.most_common(KEPT))
    lines = (" ".join(kept[start : start + 30]) for start in range(0, KEPT, 30))
    Path(tokens.__file__).with_name("english_trigrams.txt").write_text("\n".join(lines) + "\n")


def samples():
    for folder in sorted(Path("/usr/share/locale").iterdir()):
        messages = []
        for file in sorted(folder.glob("LC_MESSAGES/*.mo")):
            try:
                with file.open("rb") as stream:
                    catalog = gettext.GNUTranslations(stream)._catalog
            except (OSError, ValueError, LookupError):
                continue
            messages += [text for source, text in catalog.items() if source and len(text) > 30 and "%" not in text]
        if len(text := " ".join(messages)[:8000]) > 1500:
            yield folder.name, text
    chance = random.Random(1)
    yield "english", Path("/usr/share/common-licenses/GPL-3").read_text()[:8000]
    yield "python", Path(json.decoder.__file__).read_text()[:8000]
    yield "base64", base64.b64encode(chance.randbytes(3000)).decode()
    yield "hex", chance.randbytes(3000).hex()
    yield "letters", "".join(chance.choices(string.ascii_lowercase, k=4000))
    yield "dna", "".join(chance.choices("acgt", k=4000))


def compare(paths):
    from tokenizers import Tokenizer

    texts = dict(samples())
    for path in paths:
        tokenizer = Tokenizer.from_file(path)
        ratios = {name: tokens.text_tokens(text) / len(tokenizer.encode(text).ids) for name, text in texts.items()}
        shown = ("english", "python", "base64", "fi", "es", "zh_CN", "ru", min(ratios, key=ratios.get))
        print(f"{path}: {sum(ratio < 1 for ratio in ratios.values())} of {len(ratios)} texts are undercounted")
        print("  " + ", ".join(f"{name} {ratios[name]:.2f}" for name in shown if name in ratios))


if __name__ == "__main__":
    refit() if sys.argv[1:] == ["--refit"] else compare(sys.argv[1:])
