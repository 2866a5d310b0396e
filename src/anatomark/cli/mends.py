"""The readers ask for a choice in words that suit Python too. These say how each is made from the command."""

_IN_A_DATA_SET = {
    "choose one, or give each its own folder": "keep only the one to use in this folder",
    "choose the structures to use": "list the structures to use in dataset.json",
    "choose structures that do not overlap": "list in dataset.json only structures that do not overlap",
}
_IN_A_BATCH = {
    "; choose one,": "; choose one with --series,",
    "the channels that dataset.json lists; correct that list": "that channel; check --channel",
}


def for_data_set(message: object) -> str:
    return _reworded(str(message), _IN_A_DATA_SET)


def for_batch(message: str) -> str:
    return _reworded(message, _IN_A_BATCH)


def _reworded(message: str, wordings: dict[str, str]) -> str:
    for general, particular in wordings.items():
        message = message.replace(general, particular)
    return message
