#!/usr/bin/env bash
# Fills each target's corpus from the samples.
set -euo pipefail
cd "$(dirname "$0")"
samples=../tests/samples
mkdir -p corpus/open corpus/pickle corpus/ranks

for file in $samples/files/{pytorch,npz}-*/*; do
    case $file in
        */case.json | */expected.npz) ;;
        *) cp "$file" "corpus/pickle/$(basename "$(dirname "$file")")" ;;
    esac
done
cp corpus/pickle/{pytorch,npz}-* corpus/open
for file in $samples/files/*/model.{gguf,safetensors}; do
    cp "$file" "corpus/open/$(basename "$(dirname "$file")")"
done
for config in $samples/packed/*/config.json; do
    folder=$(dirname "$config")
    cat "$folder/model.safetensors" <(printf @config@) "$config" > "corpus/open/$(basename "$folder")"
done
for folder in $samples/adapters/*/adapter; do
    cat "$folder/adapter_model.safetensors" <(printf @adapter@) "$folder/adapter_config.json" \
        > "corpus/open/adapter-$(basename "$(dirname "$folder")")"
done
cp $samples/onnx/*.onnx corpus/open
cp $samples/onnx/*.onnx $samples/distributed/placements/rank1.pt corpus/pickle
cp $samples/distributed/dcp/.metadata corpus/pickle/dcp
choice=0
for file in $(grep -oE '"(distributed|onnx)/[^"]+"' ../tests/it/fuzz_driver.rs | tr -d '"'); do
    cat <(printf "\\x0$choice") "$samples/$file" > "corpus/ranks/$choice"
    choice=$((choice + 1))
done
