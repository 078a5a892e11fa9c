"""Continues a text with the bundle's kernels and a Hugging Face tokenizer."""

import argparse

from transformers import AutoTokenizer

import bundle_torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a Hugging Face folder with the weights and the tokenizer")
    parser.add_argument("text")
    parser.add_argument("--new-tokens", type=int, default=128)
    parser.add_argument("--temperature", type=float, default=0.0)
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.folder)
    prompt = tokenizer.encode(arguments.text)
    context = len(prompt) + arguments.new_tokens
    model = bundle_torch.Model([bundle_torch.Buffers.allocate(1, context, gpu) for gpu in bundle_torch.devices()])
    model.load_safetensors(arguments.folder)
    [tokens] = model.generate([prompt], arguments.new_tokens, bundle_torch.Sampling(temperature=arguments.temperature))
    print(tokenizer.decode(prompt + tokens, skip_special_tokens=True))


if __name__ == "__main__":
    main()
