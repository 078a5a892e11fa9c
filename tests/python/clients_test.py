"""Programs that people point at a server, unchanged."""

import json
import subprocess
import sys

import pytest

QUESTIONS = [
    {"question": "Which is a colour?", "choices": ["red", "seven", "größer"], "answer": 0},
    {"question": "Count the words of this rather long line, which takes more than one step of the emulator:"}
    | {"choices": ["eighteen", "no"], "answer": 0},
]


def test_lm_eval_gets_the_loglikelihoods_of_its_hf_backend(server, folder, tmp_path):
    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    (tmp_path / "quiz.jsonl").write_text("\n".join(map(json.dumps, QUESTIONS)))
    task = {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "quiz.jsonl")}, "cache_dir": str(tmp_path)},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}],
    }

    def loglikelihoods(backend, **arguments):
        manager = TaskManager(include_defaults=False)
        arguments["add_bos_token"] = True
        report = simple_evaluate(backend, arguments, [dict(task)], batch_size=3, device="cpu", task_manager=manager)
        return [score for sample in report["samples"]["quiz"] for score, _ in sample["filtered_resps"]]

    expected = loglikelihoods("hf", pretrained=str(folder), dtype="float32")
    served = loglikelihoods(
        "local-completions",
        model="scripted",
        base_url=server.url + "/v1/completions",
        tokenizer=str(folder),
        tokenizer_backend="huggingface",
    )
    assert len(expected) == 5
    assert served == pytest.approx(expected, rel=0.003)


def test_guidellm_completes_a_run(server, folder, tmp_path):
    flags = {
        "--backend": f"kind=openai_http,target={server.url}",
        "--tokenizer": f"kind=huggingface_auto,model={folder}",
        "--profile": "kind=concurrent,streams=2",
        "--constraint": "kind=max_requests,count=4",
        "--data": "kind=synthetic_text,prompt_tokens=16,output_tokens=12",
        "--output": f"kind=json,path={tmp_path}/report.json",
    }
    command = [sys.executable, "-m", "guidellm", "run", *(word for flag in flags.items() for word in flag)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=500)
    assert done.returncode == 0, done.stdout + done.stderr
    [benchmark] = json.loads((tmp_path / "report.json").read_text())["benchmarks"]
    totals = benchmark["metrics"]["request_totals"]
    assert (totals["successful"], totals["errored"]) == (4, 0)
    assert benchmark["metrics"]["output_token_count"]["successful"]["mean"] == 12
