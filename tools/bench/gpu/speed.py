"""Tokens per second of our trainer and of PyTorch's, on the same rows in half precision."""

import itertools
import statistics
from contextlib import ExitStack
from dataclasses import dataclass

from bench.commands import peer_argv
from bench.gpu.check import LENGTHS, VOCABULARY, Check
from bench.gpu.runs import Ended, Running

# The loss is logged after each interval of steps. The first two, with the start, are not timed.
INTERVALS = 7
# Low enough for BERT-base to do without a warmup.
RATE = 3e-5
PEERS = {
    "eager": "Transformers, eager",
    "compiled": "Transformers, compiled",
    "tuned": "Tuned PyTorch",
}


@dataclass(frozen=True)
class Model:
    name: str
    hidden: int
    layers: int
    heads: int
    intermediate: int
    model_type: str = "bert"

    def shape(self) -> dict[str, object]:
        return {
            "model_type": self.model_type,
            "hidden_size": self.hidden,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "intermediate_size": self.intermediate,
        }


BERT = {"tiny": Model("tiny", 128, 2, 2, 512), "base": Model("base", 768, 12, 12, 3072)}
MODERNBERT = {
    "tiny": Model("ModernBERT tiny", 128, 2, 2, 192, "modernbert"),
    "base": Model("ModernBERT base", 768, 22, 12, 1152, "modernbert"),
}
MINI = Model("mini", 256, 4, 4, 1024)
NARROW = Model("ModernBERT 7x256", 256, 7, 4, 384, "modernbert")


@dataclass(frozen=True)
class Job:
    check: Check
    model: Model
    length: int

    def name(self, trainer: str) -> str:
        return f"{trainer}-{self.model.name.replace(' ', '-')}-{self.length}"

    def rows(self) -> int:
        return int(self.check.options.tokens // self.length)

    def interval(self) -> int:
        # A short step needs more of them for the clock outside to tell.
        return int(self.check.options.steps * (5 if self.model in (MINI, NARROW) else 1))

    def train(self, precision: str) -> Ended | None:
        return self.check.train(
            self.name(f"ours-{precision}"),
            INTERVALS,
            self.interval(),
            train_data=self.check.work / str(self.length),
            device=self.check.options.device,
            precision=precision,
            masking="stored",
            init="normal",
            optim="adamw",
            learning_rate=RATE,
            lr_scheduler_type="constant",
            weight_decay=0.01,
            adam_beta2=0.999,
            no_shuffle=True,
            # As each family is published, and so as the peers have it.
            dropout=0.1 if self.model.model_type == "bert" else 0,
            per_device_train_batch_size=self.rows(),
            save_steps=10**6,
            **self.model.shape(),
        )

    def start_peer(self, form: str) -> Running:
        check, name = self.check, self.name(form)
        (check.work / name).mkdir()
        shape = self.model.shape() | {"vocab_size": VOCABULARY[check.options.model_size]}
        data = (check.work / f"{self.length}.json", self.rows(), check.options.device)
        steps = (RATE, INTERVALS * self.interval(), self.interval(), check.log_of(name))
        return check.start(
            name, peer_argv("gpu.train", form, check.halves[0], shape, *data, *steps)
        )

    def finish_peer(self, form: str, running: Running) -> Ended | None:
        name = self.name(form)
        ended = running.watch(self.check.log_of(name), INTERVALS)
        return ended if self.check.passes(name, ended.failure(INTERVALS)) else None

    def report(self, trainer: str, ended: Ended | None, ours: float | None = None) -> float | None:
        """Adds a row, and returns the speed."""
        cells = [trainer, self.model.name, f"{self.rows()} × {self.length}"]
        if not ended:
            self.check.row(*cells, "failed", "", "", "")
            return None
        pairs = itertools.pairwise(ended.log[1:INTERVALS])
        speeds = [(b.tokens - a.tokens) / (b.seconds - a.seconds) for a, b in pairs]
        speed = statistics.median(speeds)
        ratio = f"{ours / speed:.2f}×" if ours else ""
        spread = f"{(max(speeds) - min(speeds)) / speed:.0%}"
        self.check.row(
            *cells, f"{speed:,.0f}", ratio, spread, f"{ended.log[INTERVALS - 1].loss:.2f}"
        )
        return speed


def measure(check: Check) -> None:
    """The slowest to start go last, so that a lack of time costs the least."""
    options = check.options
    main = [Job(check, BERT[options.model_size], length) for length in LENGTHS]
    jobs = main + [Job(check, MINI, LENGTHS[0])] * (options.model_size == "base")
    jobs += [Job(check, MODERNBERT[options.model_size], LENGTHS[1])] * options.full
    jobs += [Job(check, NARROW, LENGTHS[0])] * (options.full and options.model_size == "base")
    forms = {"eager": jobs, "compiled": main, "tuned": jobs * options.full}
    if options.speed_only:
        forms = {"tuned": jobs} if options.full else {"compiled": main}
    peers = [(form, job) for form, own in forms.items() for job in own if not options.no_peers]

    header = ["Tokens a second", "Ours against it", "Range of the intervals", "Last loss"]
    best, *others = check.halves
    check.start_table(
        f"Training on {options.device} in {best}", "Trainer", "Model", "Batch", *header
    )
    ours = {job.name(""): job.report("Ours", job.train(best)) for job in jobs}
    for precision, job in itertools.product(others, jobs):
        job.report(f"Ours in {precision}", job.train(precision), ours[job.name("")])
    with ExitStack() as stack:
        # Each starts as it is drawn.
        started = (stack.enter_context(job.start_peer(form)) for form, job in peers)
        ready = list(started) if options.full else []
        for (form, job), running in zip(peers, ready, strict=False):
            running.wait_until(check.log_of(job.name(form)).exists)
        for (form, job), running in zip(peers, ready or started, strict=True):
            job.report(PEERS[form], job.finish_peer(form, running), ours[job.name("")])
