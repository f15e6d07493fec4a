"""Score rows with a model exported as JSON, using only the standard library.

    python score_json.py model.json rows.csv

It follows docs/export.md, and the tests compare it with `predict`. It raises an error for a number
with thousands separators or a decimal comma, and for a date with the name of a month.
"""

import bisect
import csv
import json
import math
import re
import sys
import unicodedata
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import groupby, pairwise


def convert_to_lower(text):
    return "".join(character.lower()[0] for character in text)


def read_text(model, column, value):
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = re.sub(r"\r\n?", "\n", str(value)).replace("\xa0", " ").strip(" \t\n")
    text = unicodedata.normalize("NFC", text)
    if column["verbatim"]:
        return text
    if text in model["missing"]["text"]:
        return ""
    if match := re.fullmatch(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)", text):
        return f"{match[1]} {match[2]}".removesuffix(" 00:00:00")
    if match := re.fullmatch(r"(-?\d+)\.0+", text):
        return match[1]
    return text.lower() if re.fullmatch("[Tt]rue|TRUE|[Ff]alse|FALSE", text) else text


def read_number(model, text):
    if text in model["missing"]["words"]:
        return None
    number = float({"true": 1, "false": 0}.get(text, text))
    return None if number in model["missing"]["numbers"] else number


def read_time(model, column, text):
    if text in model["missing"]["words"]:
        return None
    if match := re.fullmatch(r"(\d\d?)[./-](\d\d?)[./-](\d{4})(.*)", text):
        day, month = {"dmy": match.group(1, 2), "mdy": match.group(2, 1)}[column["order"]]
        text = f"{match[3]}-{month:0>2}-{day:0>2}{match[4]}"
    time = datetime.fromisoformat(text)
    if time.tzinfo is None:
        return time.replace(tzinfo=UTC).timestamp()
    seconds = time.timestamp()
    return seconds + column["utc_offsets"][bisect.bisect(column["transitions"], seconds)]


def read_cell(model, column, value):
    """Return a number or a time in seconds (None if missing), a category's key, or text."""
    text = read_text(
        model, column, value.total_seconds() if isinstance(value, timedelta) else value
    )
    if column["type"] == "number":
        return read_number(model, text)
    if column["type"] == "date":
        return read_time(model, column, text)
    if column["type"] == "text":
        return text
    if column["fold"]:
        text = convert_to_lower(unicodedata.normalize("NFKC", text)).rstrip(".")
    return column["synonyms"].get(text, text)


def encode_date(transform, seconds):
    time = datetime(1970, 1, 1) + timedelta(seconds=math.floor(seconds or 0))
    parts = {"month": (time.month - 1, 12), "weekday": (time.weekday(), 7), "hour": (time.hour, 24)}
    features = [((seconds or 0) - transform["mean"]) / (365.25 * 86400)]
    for index, size in map(parts.get, transform["parts"]):
        features += [k == index for k in range(size)]
    features = [0] * len(features) if seconds is None else features
    return features + [seconds is None] * transform["has_indicator"]


def encode_spline(knots, x):
    """Evaluate the cubic B-splines by the Cox-de Boor recursion."""
    x = min(max(x, knots[0]), knots[-1])
    interval = min(bisect.bisect(knots, x), len(knots) - 1) + 2
    t = [knots[0]] * 3 + knots + [knots[-1]] * 3
    basis = [i == interval for i in range(len(t) - 1)]
    for d in (1, 2, 3):
        ramps = [b and (x - t[i]) / (t[i + d] - t[i]) for i, b in enumerate(basis)]
        basis = [
            r * b + (1 - s) * c
            for r, b, s, c in zip(ramps, basis, ramps[1:], basis[1:], strict=False)
        ]
    return basis


def encode_words(transform, text):
    def classify_character(character):
        if unicodedata.category(character)[0] not in "LNM":
            return "separator"
        is_unspaced = any(a <= ord(character) <= b for a, b in transform["unspaced_ranges"])
        return "unspaced" if is_unspaced else "spaced"

    counts, weights = Counter(), transform["weights"]
    for character_class, group in groupby(convert_to_lower(text), classify_character):
        run = "".join(group)
        if character_class == "spaced":
            counts[run] += 1
        elif character_class == "unspaced":
            counts.update([*run, *map("".join, pairwise(run))])
    values = {w: (1 + math.log(n)) * weights[w] for w, n in counts.items() if w in weights}
    norm = math.hypot(*values.values()) or 1
    return [values.get(word, 0) / norm for word in transform["words"]]


def encode_factor(model, factor, cells):
    value = cells[factor["column"]]
    if "levels" in factor:
        return [value == level for level in factor["levels"]]
    value = model["columns"][factor["column"]]["mean"] if value is None else value
    return [(value - factor.get("mean", 0)) / factor.get("scale", 1)]


def encode_transform(model, transform, cells):
    match transform["kind"]:
        case "numeric" | "categorical":
            return encode_factor(model, transform, cells)
        case "missing":
            return [cells[transform["column"]] is None]
        case "date":
            return encode_date(transform, cells[transform["column"]])
        case "spline":
            return encode_spline(transform["knots"], *encode_factor(model, transform, cells))
        case "text":
            return encode_words(transform, cells[transform["column"]])
        case "interaction":
            left, right = (encode_factor(model, f, cells) for f in transform["factors"])
            size = max(len(left), len(right))
            return [left[k % len(left)] * right[k % len(right)] for k in range(size)]
    raise ValueError(f"Unknown transform {transform['kind']!r}.")


def compute_exp(x):
    return math.exp(x) if x <= math.log(sys.float_info.max) else math.inf


def score_row(model, row):
    """Return the prediction for a mapping by column name, and the probabilities or None."""
    if model["transforms"] is None:
        features = [float(row[name]) for name in model["names"]]
    else:
        cells = {name: read_cell(model, c, row[name]) for name, c in model["columns"].items()}
        features = [x for t in model["transforms"] for x in encode_transform(model, t, cells)]
    offset = float(row[model["offset"]]) if model["offset"] else 0
    if model["exposure"]:
        offset = math.log(float(row[model["exposure"]]))
    scores = [
        intercept + offset + math.sumprod(coefficients, features)
        for intercept, coefficients in zip(model["intercept"], model["coefficients"], strict=True)
    ]
    if model["classes"] is None:
        means = list(map(compute_exp, scores)) if model["link"] == "log" else scores
        return (means if len(means) > 1 else means[0]), None
    scores = [0, *scores] if len(scores) == 1 else scores
    top = max(scores)
    odds = [math.exp(score - top) for score in scores]
    probabilities = [x / sum(odds) for x in odds] if model["link"] == "logit" else None
    return model["classes"][scores.index(top)], probabilities


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        exported_model = json.load(file)
    with open(sys.argv[2], encoding="utf-8-sig", newline="") as file:
        for csv_row in csv.DictReader(file):
            print(json.dumps(score_row(exported_model, csv_row)))
