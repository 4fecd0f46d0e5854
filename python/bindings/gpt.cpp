#include "mezzo/models/gpt_files.h"
#include "mezzo/python/bindings/module_class.h"

// python/mezzo/models.py makes a module of this.
namespace mezzo::python {
namespace {

std::vector<Field> gpt_fields() {
  using Options = models::GptOptions;
  return {field("vocab_size", &Options::vocab_size),
          field("context_size", &Options::context_size),
          field("hidden_size", &Options::hidden_size),
          field("num_layers", &Options::num_layers),
          field("num_heads", &Options::num_heads),
          field("num_key_value_heads", &Options::num_key_value_heads),
          field("intermediate_size", &Options::intermediate_size),
          field("norm", &Options::norm),
          field("norm_eps", &Options::norm_eps),
          field("rotary_base", &Options::rotary_base),
          field("activation", &Options::activation),
          field("gated", &Options::gated),
          field("bias", &Options::bias),
          field("tie_embeddings", &Options::tie_embeddings),
          field("dropout", &Options::dropout),
          field("init_range", &Options::init_range)};
}

const Binding kGptBinding([](Scopes& scopes) {
  using namespace mezzo::models;
  py::class_<GptCache>(scopes.models, "GptCache", "The keys and values of a Gpt's tokens so far.")
      .def(py::init<>())
      .def_readonly("length", &GptCache::length);
  bind_core<Gpt>(scopes.models, "Gpt", gpt_fields())
      .def("forward", &Gpt::forward, "tokens"_a, "cache"_a = nullptr)
      .def("generate", [](Gpt& self, const Tensor& tokens, int64_t count, double temperature,
                          std::optional<int64_t> top_k, std::optional<int64_t> banned_token) {
        return self.generate(tokens, count, {temperature, top_k, banned_token});
      });

  const auto constructor = std::make_shared<Constructor>("Gpt", gpt_fields());
  scopes.models
      .def("llama_options",
           [constructor](const py::kwargs& given) {
             GptOptions options;
             constructor->parse(&options, {}, given);
             options = options.as_llama();
             return constructor->values(&options);
           })
      .def("read_gpt_options",
           [constructor](const std::string& folder) {
             const GptOptions options = read_gpt_options(folder);
             return constructor->values(&options);
           })
      .def("read_gpt_weights", [](const std::string& folder) { return read_gpt_weights(folder); });
});

}  // namespace
}  // namespace mezzo::python
