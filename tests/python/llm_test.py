"""megaloom.LLM and `megaloom chat`, on the emulator."""

import gc
import json
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import megaloom
from conftest import PROGRAM
from megaloom import checkpoint
from scripted_model import CONTEXT, GREETING, VOCABULARY

HELLO = [{"role": "user", "content": "Hello"}]


def test_text_and_logprobs_are_those_of_transformers(llm, reference):
    output = llm.generate("Say <greet>", logprobs=3, prompt_logprobs=True)
    prompt = llm.tokenizer.encode("Say <greet>")
    tokens = reference.generate(torch.tensor([prompt]), max_new_tokens=20)[0]
    assert (output.text, output.finish_reason, prompt + output.token_ids) == (GREETING, "stop", tokens.tolist())
    expected = reference(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])[:, 0]
    scored = output.prompt_logprobs + output.logprobs
    assert [one.logprob for one in scored] == pytest.approx(expected.tolist(), abs=0.05, rel=0.01)
    assert {len(one.top) for one in scored} == {3}


def test_batches_and_threads_give_what_single_requests_do(llm):
    prompts = ["<greet>", "<ponder>", llm.tokenizer.encode("<call>")] * 2
    alone = [llm.generate(prompt).text for prompt in prompts]
    assert len(set(alone)) == 3
    assert [output.text for output in llm.generate(prompts)] == alone
    with ThreadPoolExecutor(6) as threads:
        assert [output.text for output in threads.map(llm.generate, prompts)] == alone


def test_a_stream_adds_up_to_the_answer(llm):
    parts = list(llm.stream_chat(HELLO, chat_template_kwargs={"cue": "<ponder>"}))
    assert [part.finish_reason for part in parts] == [None] * 6 + ["stop"]
    whole = megaloom.Output.joined(parts)
    assert (whole.reasoning, whole.text) == ("Hm, yes.", "It is 4.")
    assert llm.chat(HELLO, chat_template_kwargs={"cue": "<ponder>"}) == whole


def test_a_dropped_stream_is_cancelled(llm):
    stream = llm.stream("<drone>")
    next(stream)
    assert llm.engine.statistics().running == 1
    del stream
    llm.generate("<drone>", max_tokens=3)
    assert llm.engine.statistics().running == 0


def test_an_answer_may_fill_the_context(llm):
    prompt = [1] * (CONTEXT - 3) + [llm.tokenizer.id_of("<drone>")]
    assert llm.generate(prompt).text == " la li la"
    with pytest.raises(megaloom.InputError, match=f"maximum context length is {CONTEXT}"):
        llm.generate(prompt, max_tokens=4)


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ([], {}, "empty"),
        ([VOCABULARY], {}, "outside the vocabulary"),
        ([-1], {}, "negative"),
        ([2**32], {}, "32 bits"),
        ([1.5], {}, "token ids"),
        ("\ud800", {}, "Unicode"),
        ("a", {"temperature": float("nan")}, "temperature"),
        ("a", {"max_new_tokens": 1}, "max_new_tokens"),
    ],
)
def test_bad_input_names_its_cause(llm, prompt, options, cause):
    with pytest.raises(megaloom.InputError, match=cause):
        llm.generate(prompt, **options)


def test_random_weights_answer_only_when_asked_to(folder, tmp_path):
    shutil.copy(folder / "config.json", tmp_path)
    for model in (tmp_path, "smollm2-135m"):
        with pytest.raises(megaloom.InputError, match="has no weights"):
            megaloom.LLM(model, device="emulator")
    threads = threading.active_count()
    llm = megaloom.LLM(tmp_path, device="emulator", random_weights=True)
    assert len(llm.generate([1], max_tokens=2).token_ids) == 2
    with pytest.raises(megaloom.InputError, match="tokenizer.json"):
        llm.generate("text")
    del llm
    gc.collect()
    assert threading.active_count() == threads


def test_closing_ends_a_stream_and_refuses_more(folder):
    with megaloom.LLM(folder, device="emulator") as llm:
        stream = llm.stream("<drone>")
        next(stream)
    assert list(stream)[-1].finish_reason == "cancelled"
    with pytest.raises(megaloom.Error, match="closed"):
        llm.generate("a")


def test_a_download_takes_only_what_is_used_and_checks_the_config_first(folder, tmp_path, monkeypatch):
    hub, cache = shutil.copytree(folder, tmp_path / "hub"), tmp_path / "cache"
    (hub / "consolidated.safetensors").touch()
    cache.mkdir()

    def download(_, patterns):
        for path in (path for pattern in patterns for path in hub.glob(pattern)):
            shutil.copy(path, cache)
        return cache

    monkeypatch.setattr(checkpoint, "_download", download)
    (hub / "config.json").write_text(json.dumps({"model_type": "mamba"}))
    with pytest.raises(megaloom.InputError, match="some/model/config.json.*mamba"):
        megaloom.LLM("some/model", device="emulator")
    assert not list(cache.glob("*.safetensors"))
    shutil.copy(folder / "config.json", hub)
    with megaloom.LLM("some/model", device="emulator") as llm:
        assert llm.chat(HELLO).text == GREETING
    assert [path.name for path in cache.glob("*.safetensors")] == ["model.safetensors"]


def chat(*words, **settings):
    return subprocess.run([PROGRAM, "chat", *words], capture_output=True, text=True, timeout=600, **settings)


def test_the_command_answers_once_or_holds_a_conversation(folder):
    once = chat(folder, "--device", "emulator", "Hello", "--temperature", "0")
    assert (once.returncode, once.stdout) == (0, GREETING + "\n"), once.stderr
    # The third turn overflows the context only if the first two were kept.
    talk = chat(folder, "--device", "emulator", "--context", "160", input=("word " * 6 + "\n\n") * 3)
    assert (talk.returncode, talk.stdout) == (2, (GREETING + "\n") * 2), talk.stderr
    assert "maximum context length is 160" in talk.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["qwen3-8b", "Hi"], "--random-weights"),
        (["no-such-model", "Hi"], "no such file"),
        (["qwen3-8b", "--top-p", "2"], "top_p"),
        (["qwen3-8b", "--random-weights", "--batch", "129"], "at most 128"),
        (["qwen3-8b", "--nonsense"], "--nonsense"),
    ],
)
def test_the_command_refuses_in_one_line(words, cause):
    done = chat(*words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
