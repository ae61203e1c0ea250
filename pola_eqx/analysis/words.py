"""Words for a reader, in place of the names that code and files use."""

import re
import textwrap
from collections.abc import Collection

from pola_eqx.evaluation.score_names import ALL, IN_TRIALS, Score, find_score, is_reward

_WORDS = {
    "self_play": "self-play",
    "vs_copy": "against copies",
    "vs_learners": "against learners",
    "learners_earn": "learners' reward",
    "return": "return per episode",
    "found_tft": "found tit-for-tat",
    "found_tft_ever": "ever found tit-for-tat",
    "nash_gain": "Nash gain",
    "lead_over_defector": "lead over a defector",
    "gift": "gifts",
    "punish": "punishment",
    "rounds_played": "rounds played",
    "device_seconds": "seconds of one device",
    "always_cooperate": "always-cooperate",
    "always_defect": "always-defect",
    "tit_for_tat": "tit-for-tat",
    "win_stay_lose_shift": "win-stay, lose-shift",
    "zero_determinant": "zero-determinant",
    "outer_rate": "outer learning rate",
    "inner_rate": "inner learning rate",
    "good_shepherd": "Good Shepherd",
    "mfos": "M-FOS",
    "prisoners_dilemma": "prisoner's dilemma",
}
_ACRONYMS = "cnn coala gae gru ipd kl lola loqa mlp pola ppo sos tft"
_PARTS = {word: word.upper() for word in _ACRONYMS.split()} | {"nash": "Nash"}
_CODE_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_MAX_LINES = 8
_PLAIN_TABLES = "learner", "game", "group", "arguments"  # whose settings say enough without them


def name_in_words(name: str) -> str:
    """Put the name of a metric, a strategy or a kind into words. Any other text stays as it is."""
    if name in _WORDS or not _CODE_NAME.fullmatch(name):
        return _WORDS.get(name, name)
    if name.startswith("vs_"):
        return f"against {name_in_words(name.removeprefix('vs_'))}"
    name = name.replace("tit_for_tat", "tit-for-tat")
    return " ".join(_PARTS.get(word, word) for word in name.split("_"))


def score_in_words(name: str, metrics: Collection[str]) -> str:
    """Put a score of runs that have these `metrics` into words, mostly in lower case.

    `investors.worst_vs_always_defect` becomes "against always-defect (investors, worst agent)".
    """
    score = find_score(name, metrics) or Score(name)
    remarks = ["all agents" if score.group == ALL else score.group] if score.group else []
    if score.statistic.startswith("q"):
        remarks.append(f"{score.statistic[1:]}% quantile")
    elif score.statistic != "mean":
        remarks.append(f"{score.statistic} agent")
    return name_in_words(score.metric) + (f" ({', '.join(remarks)})" if remarks else "")


def as_heading(name: str, metrics: Collection[str]) -> str:
    """Return `score_in_words` with a capital, unless `name` is a user's own text."""
    words = score_in_words(name, metrics)
    return capitalised(words) if _CODE_NAME.fullmatch(metric_of(name, metrics)) else words


def capitalised(words: str) -> str:
    """Begin with a capital, and unlike `str.capitalize`, leave the other letters alone."""
    return words[:1].upper() + words[1:]


def as_axis_label(score: str, metrics: Collection[str]) -> str:
    """Say what a score measures, and for a reward in which unit."""
    metric, words = metric_of(score, metrics), score_in_words(score, metrics)
    if metric == IN_TRIALS[1]:
        return as_heading(score, metrics).replace("reward", "reward per round", 1)
    if is_reward(metric):
        return f"Reward per round {'in ' * (metric == 'self_play')}{words}"
    return as_heading(score, metrics)


def setting_in_words(key: str) -> str:
    """Put a setting into words: `group.trustees.policy.scale` is "trustees policy scale"."""
    *tables, last = key.removesuffix(".kind").split(".")
    last = "rule" if last == "learner" else last
    return " ".join([*(x for x in tables if x not in _PLAIN_TABLES), name_in_words(last)])


def with_settings_in_words(label: str, keys: Collection[str]) -> str:
    """Reword each `key=value` of a label, for these `keys`. The rest is the user's, and stays."""

    def reworded(match: re.Match) -> str:
        key, value = match["key"], name_in_words(match["word"] or "")
        is_told_by_value = key == "learner.kind" and value
        setting = value if is_told_by_value else f"{setting_in_words(key)} = {value}"
        return f"{', ' if match['space'] else ''}{setting}"

    any_key, word = "|".join(map(re.escape, keys)) or "(?!)", _CODE_NAME.pattern
    pattern = rf"(^|(?P<space> ))(?P<key>{any_key})=((?P<word>{word})(?=,? |$))?"
    return re.sub(pattern, reworded, label)


def in_lines(label: str, width: int) -> list[str]:
    """Break a label into lines of about equal length, and cut it short after a few."""
    for phrase in re.findall(r"\([^()]*\)|\S+ = \S+|in self-play", label):
        if len(phrase) <= width:
            label = label.replace(phrase, phrase.replace(" ", "\0"))  # which keeps it on one line

    def lines(width: int) -> list[str]:
        limit = {"max_lines": _MAX_LINES, "placeholder": " ..."}
        return textwrap.wrap(label, width, break_on_hyphens=False, **limit)

    count, longest_word = len(lines(width)), max(map(len, label.split()), default=0)
    while (
        1 < count < _MAX_LINES and width > max(longest_word, 8) and len(lines(width - 1)) == count
    ):
        width -= 1
    return [line.replace("\0", " ") for line in lines(width)] or [""]


def metric_of(score: str, metrics: Collection[str]) -> str:
    """Return a score's name without its group and its statistic."""
    return (find_score(score, metrics) or Score(score)).metric
