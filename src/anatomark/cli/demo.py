"""The demo command, which runs the others on a synthetic cohort."""

import shlex
from argparse import Namespace

from anatomark.cli import terminal
from anatomark.cli.parser import build_parser
from anatomark.cli.predicting import predict
from anatomark.cli.scoring import evaluate
from anatomark.cli.synthetic import write_cohort
from anatomark.cli.training import train
from anatomark.runtime.errors import AnatomarkError

_TRAINING_CASES, _TEST_CASES = 16, 8
_MARK = ".anatomark-demo"


def demo(options: Namespace) -> bool:
    folder = options.out
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise AnatomarkError(f"{folder}: it holds other files; give the demo an empty folder with -o")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    terminal.say(
        f"Making a synthetic cohort of {_TRAINING_CASES} training and {_TEST_CASES} test scans. "
        "Its scores say nothing about real anatomy."
    )
    data = write_cohort(folder / "train", _TRAINING_CASES)
    unseen = write_cohort(folder / "test", _TEST_CASES, first=_TRAINING_CASES)
    model, out = folder / "synthetic.anatomark", folder / "predicted"

    def parsed(*words: object) -> Namespace:
        arguments = [*map(str, words), *(["--jobs", str(options.jobs)] if options.jobs else [])]
        terminal.say()
        terminal.say(f"$ anatomark {shlex.join(arguments)}", "bold")
        return build_parser().parse_args(arguments)

    earlier = model.read_bytes() if model.exists() else None
    train(parsed("train", data, "-o", model, "--effort", options.effort, *(["--overwrite"] if earlier else [])))
    outdated = earlier not in (None, model.read_bytes())
    failed = predict(parsed("predict", model, unseen / "images", "-o", out, *(["--overwrite"] if outdated else [])))
    evaluate(parsed("evaluate", unseen, out, "-o", out))
    terminal.say(f"These scans are synthetic. Open {out / 'report.html'} to see the predictions.")
    return failed
