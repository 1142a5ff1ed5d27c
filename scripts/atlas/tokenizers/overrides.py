"""What cannot be read from llama.cpp's source, each with its reason."""

# Patterns that llama.cpp does not run as written, since they only select a function in unicode.cpp.
# This one ends a word after each group of three digits, counted from the right.
DIGIT_GROUPS = r"\P{N}*\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))"
PLACEHOLDERS = {r"\p{AFMoE_digits}": DIGIT_GROUPS, r"\d{1,3}(?=(?:\d{3})*\b)": DIGIT_GROUPS}
# This one stands for the pattern in the comment above its function.
KIMI_PLACEHOLDER = r"\p{Han}+"

# The types that llama.cpp treats specially while it splits a text, and that src/tokens/llama_cpp does too.
# Any other such type is refused.
IMPLEMENTED_TYPES = {"GEMMA4"}

# Where several names split text alike, a conversion takes one of these. Every release of llama.cpp knows them.
PREFERRED_NAMES = ["gpt-2", "qwen2", "llama-bpe", "dbrx", "smollm", "tekken", "gpt-4o", "deepseek-v3"]
