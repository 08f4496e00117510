"""Requirements that are each allowed, but pull against one another."""

from ebbtide.policy.policy import Policy
from ebbtide.policy.streams import Keep, Stream


def spelled(keep: Keep) -> str:
    start = " from archiving" if keep.duration and keep.counted_from == "archived" else ""
    return f"{keep.duration or 'forever'}{start} ({keep.basis}{f', {keep.ref}' if keep.ref else ''})"


def longest(stream: Stream) -> Keep | None:
    return max(stream.keep, key=lambda k: (k.seconds_beyond(stream.hot), k.basis == "compliance"), default=None)


def conflicts(policy: Policy, stream: Stream) -> list[str]:
    found = [
        f"It holds personal data for {_life(stream)}, but {other.name}, which it describes, lasts {_life(other)}; "
        "shorten its `keep`."
        for other in (policy.streams[name] for name in stream.describes)
        if stream.personal and stream.life_seconds > other.life_seconds
    ]
    winner = longest(stream)
    if winner and not stream.archive and stream.data_class != "state" and winner.seconds_beyond(stream.hot) > 0:
        found.append(f"`keep` asks for {spelled(winner)}, but with `archive: false` rows are destroyed after `hot`.")
    if exception := stream.exception:
        if stream is stream.standing:
            found.append(f"Its exception ended on {exception.until}, and can be removed with no new approval.")
        elif exception.keep and winner and winner not in exception.keep:
            found.append(f"Its exception cannot shorten the `keep` of {spelled(winner)}.")
    return found


def _life(stream: Stream) -> str:
    if not stream.archive and stream.data_class != "state":
        return str(stream.hot or "a day")
    return spelled(winner) if (winner := longest(stream)) else "ever"
