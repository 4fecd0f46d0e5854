#pragma once

#include <filesystem>

#include "mezzo/models/gpt.h"

/// GPT-2 and Llama in the folders of Hugging Face's transformers.
namespace mezzo::models {

/// Raises for a `config.json` of another kind of model, or with something that Gpt does not do.
GptOptions read_gpt_options(const std::filesystem::path& folder);

/// The folder's weights, as the state dictionary of a Gpt with its options.
nn::Named<Tensor> read_gpt_weights(const std::filesystem::path& folder);

/// In eval mode, on the CPU.
std::shared_ptr<Gpt> load_gpt(const std::filesystem::path& folder);

}  // namespace mezzo::models
