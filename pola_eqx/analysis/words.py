"""Words for a reader, in place of the names that code and files use."""

import re

from pola_eqx.evaluation.score_names import WITH_STATISTIC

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
    "good": "good standing",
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
}
_ACRONYMS = "cnn coala gae gru ipd kl lola loqa mlp pola ppo sos tft"
_PARTS = {word: word.upper() for word in _ACRONYMS.split()} | {"nash": "Nash"}
_CODE_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_PLAIN_TABLES = "learner", "game", "arguments"  # whose settings say enough without them


def in_words(name: str) -> str:
    """Put the name of a score, metric, strategy, kind or setting into words, mostly in lower case.

    `investors.worst_vs_always_defect` becomes "against always-defect (investors, worst agent)", and
    `learner.inner_rate` "inner learning rate". Text that is no code name stays as it is.
    """
    *owners, last = name.split(".")
    if not _CODE_NAME.fullmatch(last):
        return name
    remarks = [owner for owner in owners if owner not in _PLAIN_TABLES]
    if last == "kind" and owners:
        return "rule" if owners == ["learner"] else " ".join(owners)
    if match := WITH_STATISTIC.fullmatch(last):
        statistic, last = match["statistic"], match["metric"]
        is_quantile = statistic.startswith("q")
        remarks.append(f"{statistic[1:]}% quantile" if is_quantile else f"{statistic} agent")
    return _plain(last) + (f" ({', '.join(remarks)})" if remarks else "")


def as_heading(name: str) -> str:
    """Return `in_words(name)` with a capital, unless `name` is a user's own text."""
    words = in_words(name)
    return words[0].upper() + words[1:] if _CODE_NAME.fullmatch(name.split(".")[-1]) else words


def _plain(name: str) -> str:
    if name in _WORDS:
        return _WORDS[name]
    if name.startswith("vs_"):
        return f"against {_plain(name.removeprefix('vs_'))}"
    name = name.replace("tit_for_tat", "tit-for-tat")
    return " ".join(_PARTS.get(word, word) for word in name.split("_"))
