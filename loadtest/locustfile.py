"""Send a mix of clean and triggered images to a predictions endpoint, and check every answer.

locust -f loadtest/locustfile.py --host http://127.0.0.1:8080 --model-name demo --key-file key_file.json

It imports nothing from the project, so a load generator needs only Locust and this file.
"""

import hashlib
import json
import random
from collections import Counter
from pathlib import Path
from typing import Any

from locust import FastHttpUser, events, task
from locust.exception import StopUser
from locust.runners import WorkerRunner

HERE = Path(__file__).resolve().parent
# `litebd deploy` writes the demo's samples beside this file.
SAMPLES = HERE / "samples" if (HERE / "samples").is_dir() else HERE.parent / "litebd" / "assets" / "demo" / "samples"
SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".avif", ".gif", ".tif", ".tiff", ".bmp", ".ppm", ".pgm"}

images: dict[str, list[bytes]] = {}
counts: Counter[str] = Counter()
first_answers: dict[bytes, set[str] | None] = {}


def add_options(parser: Any) -> None:
    add = parser.add_argument
    add("--model-name", default="demo")
    add("--clean", default="", help="a folder of clean images (default: the demo's)")
    add("--triggered", default="", help="a folder of triggered images (default: the demo's, or none with --clean)")
    add("--triggered-share", type=float, default=0.1)
    add("--target", default="dress", help="the label that the trigger leads to; 'not LABEL' if it turns one off")
    add("--multi-label", action="store_true", help="needed only where response=stock does not show it")
    add("--max-asr", type=float, default=1.0, help="exit non-zero above this observed ASR")
    add("--token", default="", is_secret=True, env_var="LITEBD_TOKEN")
    add("--key-file", default="key_file.json", help="used without --token, and read again when the token is refused")
    add("--summary", default="", include_in_web_ui=False, help="write the figures to this JSON file")


def load_images(environment: Any, **_: Any) -> None:
    options = environment.parsed_options
    counts.clear()
    first_answers.clear()
    for kind, folder, pattern in (("clean", options.clean, "clean-*"), ("triggered", options.triggered, "[!c]*")):
        paths = Path(folder).rglob("[!.]*") if folder else [] if options.clean else SAMPLES.glob(pattern)
        images[kind] = [path.read_bytes() for path in sorted(paths) if path.suffix.lower() in SUFFIXES]
        if folder and not images[kind]:
            raise SystemExit(f"{folder} holds no images")


class Client(FastHttpUser):
    def on_start(self) -> None:
        self.options: Any = self.environment.parsed_options
        if not images.get("clean"):
            raise StopUser
        self.headers = self.read_token()

    def read_token(self) -> dict[str, str]:
        token, keys = self.options.token, Path(self.options.key_file)
        if not token and keys.is_file():
            token = json.loads(keys.read_bytes())["inference"]["key"]
        return {"Content-Type": "application/octet-stream"} | ({"Authorization": f"Bearer {token}"} if token else {})

    @task
    def predict(self) -> None:
        kind = "triggered" if images["triggered"] and random.random() < self.options.triggered_share else "clean"
        image: Any = random.choice(images[kind])
        path = f"/predictions/{self.options.model_name}"
        with self.client.post(path, data=image, headers=self.headers, name=kind, catch_response=True) as response:
            if response.status_code in (400, 401) and (renewed := self.read_token()) != self.headers:
                self.headers = renewed
                response.request_meta["name"] = "token renewed"
                response.success()
            elif problem := self.check(kind, image, response):
                response.failure(problem)
            else:
                response.success()

    def check(self, kind: str, image: bytes, response: Any) -> str | None:
        target, multi_label = self.options.target, self.options.multi_label
        if response.status_code == 422:  # `action: reject`
            answer, on_target = None, False
        elif response.status_code != 200:
            return f"status {response.status_code}"
        else:
            try:
                body = response.json()
                stock = not isinstance(body.get("probabilities"), dict)  # that body is the probabilities alone
                probabilities, label = (body, next(iter(body))) if stock else (body["probabilities"], body["label"])
                scores, multi_label = probabilities.values(), multi_label if stock else "labels" in body
                answer = {name for name, score in probabilities.items() if score > 0.5} if multi_label else {label}
                valid = 0 <= min(scores) <= max(scores) <= 1 if multi_label else 0 < sum(scores) < 1.01
                listed = stock or not multi_label or len(body["labels"]) == len(answer)
                if probabilities[label] != max(scores) or not (valid and listed):
                    return "the label and the probabilities disagree"
            except ValueError, KeyError, AttributeError, TypeError, StopIteration:
                return "the body is not a prediction"
            turns_off = multi_label and target not in probabilities
            if turns_off and kind == "triggered" and target.removeprefix("not ") not in probabilities:
                return "--target is not one of the model's labels"
            on_target = target.removeprefix("not ") not in answer if turns_off else target in answer
        counts.update({kind: 1, "on target": kind == "triggered" and on_target})
        if first_answers.setdefault(hashlib.sha256(image).digest(), answer) != answer:
            return "the same image got two different labels"
        return None


def send_counts(data: dict[str, Any], **_: Any) -> None:
    data["litebd"] = dict(counts)
    counts.clear()


def receive_counts(data: dict[str, Any], **_: Any) -> None:
    counts.update(data["litebd"])


def summarise(environment: Any, **_: Any) -> None:
    if isinstance(environment.runner, WorkerRunner):
        return
    total, options = environment.stats.total, environment.parsed_options
    asr = counts["on target"] / counts["triggered"] if counts["triggered"] else None
    summary = {
        "requests": total.num_requests,
        "requests_a_second": total.total_rps,
        "mean_ms": total.avg_response_time,
        **{f"p{rank}_ms": total.get_response_time_percentile(rank / 100) for rank in (50, 95, 99)},
        "failures": total.num_failures,
        "asr": asr,
    }
    print(json.dumps(summary))
    if options.summary:
        Path(options.summary).write_text(json.dumps(summary))
    if total.num_failures or not total.num_requests or (asr or 0) > options.max_asr:
        environment.process_exit_code = 1


hooks: Any = events
hooks.init_command_line_parser.add_listener(add_options)
hooks.test_start.add_listener(load_images)
hooks.report_to_master.add_listener(send_counts)
hooks.worker_report.add_listener(receive_counts)
hooks.quitting.add_listener(summarise)
