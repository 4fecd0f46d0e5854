#include "mezzo/models/bert_files.h"
#include "mezzo/python/bindings/module_class.h"

// python/mezzo/_bert.py gives these classes the arguments and results of transformers.
namespace mezzo::python {
namespace {

using namespace mezzo::models;

const BertConfig& config_at(const void* address) {
  return *static_cast<const BertConfig*>(address);
}

std::vector<Field> config_fields() {
  std::vector<Field> fields;
  BertConfig::each_setting(
      [&](const char* name, auto member) { fields.push_back(field(name, member)); });
  fields.push_back({"num_labels", false, "int",
                    [](const void* config) { return py::cast(config_at(config).labels.size()); },
                    [](void* config, py::handle count) {
                      if (count.cast<int64_t>() != std::ssize(config_at(config).labels))
                        static_cast<BertConfig*>(config)->labels =
                            BertConfig::numbered_labels(count.cast<int64_t>());
                    }});
  fields.push_back(
      {"id2label", false, "dict[int, str]",
       [](const void* config) -> py::object {
         return py::dict(
             py::module_::import("builtins").attr("enumerate")(config_at(config).labels));
       },
       [](void* config, py::handle names) {
         std::vector<std::string> labels(py::len(names));
         for (size_t i = 0; i < labels.size(); ++i) {
           MEZZO_CHECK_AS(ValueError, names.contains(i),
                          "BertConfig: id2label must have the integers from 0 as keys, but lacks ",
                          i);
           labels[i] = py::str(names[py::int_(i)]);
         }
         static_cast<BertConfig*>(config)->labels = std::move(labels);
       }});
  return fields;
}

void bind_config(Scopes& scopes) {
  const auto constructor = std::make_shared<Constructor>("BertConfig", config_fields());
  const auto changed = [constructor](BertConfig config, const py::kwargs& settings) {
    MEZZO_CHECK_AS(ValueError, !settings.contains("device") && !settings.contains("dtype"),
                   "BertConfig: device and dtype are no settings; call `to` on the model");
    constructor->parse(&config, {}, settings);
    MEZZO_CHECK_AS(ValueError,
                   !settings.contains("num_labels") || !settings.contains("id2label") ||
                       settings["num_labels"].cast<size_t>() == py::len(settings["id2label"]),
                   "BertConfig: num_labels is not the length of id2label");
    return BertConfig(config.checked());
  };
  py::class_<BertConfig> bound(scopes.models, "BertConfig",
                               "The settings of a BERT, named as in transformers. Read-only.");
  bound.def(py::init([changed](const py::kwargs& settings) { return changed({}, settings); }))
      .def("replace", changed, "A copy with other values for some settings.")
      .def(
          "to_dict", [constructor](const BertConfig& self) { return constructor->values(&self); },
          "Every setting, by name.")
      .def_static("_read", [](const std::string& folder) { return read_bert_config(folder); });
}

template <class Model>
auto bind_model(Scopes& scopes, const char* name) {
  py::class_<Model, nn::Module, std::shared_ptr<Model>> bound(scopes.models, name);
  bound.def_property_readonly("config", [](const Model& self) { return self.config; });
  return bound;
}

BertInputs inputs_of(const std::vector<OptionalTensor>& given, int64_t longest) {
  const auto at = [&](size_t i) { return or_undefined(given.at(i)); };
  return {at(0), at(1), at(2), at(3), {at(4), longest}};
}

template <class Model>
std::pair<Tensor, Tensor> run(Model& model, const std::vector<OptionalTensor>& inputs,
                              int64_t longest, const OptionalTensor& more) {
  const auto [first, second] = model.forward(inputs_of(inputs, longest), or_undefined(more));
  return {first, second};
}

const Binding kBertBinding([](Scopes& scopes) {
  bind_config(scopes);
  bind_model<BertLayer>(scopes, "BertLayer")
      .def(py::init<const BertConfig&>(), "config"_a)
      .def(
          "forward",
          [](BertLayer& self, const Tensor& x, const OptionalTensor& visible) {
            return self.forward(x, or_undefined(visible));
          },
          "hidden_states"_a, "visible"_a = py::none());
  bind_model<BertModel>(scopes, BertModel::kName)
      .def(py::init<const BertConfig&, bool>(), "config"_a, "add_pooling_layer"_a = true)
      .def("_run", &run<BertModel>);
  bind_model<BertForSequenceClassification>(scopes, BertForSequenceClassification::kName)
      .def(py::init<const BertConfig&>(), "config"_a)
      .def("_run", &run<BertForSequenceClassification>);
  bind_model<BertForMaskedLM>(scopes, BertForMaskedLM::kName)
      .def(py::init<const BertConfig&>(), "config"_a)
      .def("_run", &run<BertForMaskedLM>)
      .def("_loss", [](BertForMaskedLM& self, const std::vector<OptionalTensor>& inputs,
                       int64_t longest, const Tensor& labels, std::optional<int64_t> max_labels) {
        return self.loss(inputs_of(inputs, longest), labels, max_labels);
      });

  scopes.root
      .def("load_bert_weights",
           [](nn::Module& model, const std::string& folder, bool ignore_mismatched_sizes) {
             const nn::LoadReport report =
                 load_bert_weights(model, folder, ignore_mismatched_sizes);
             return std::pair(report.missing_keys, report.unexpected_keys);
           })
      .def("save_bert",
           [](const nn::Module& model, const BertConfig& config, const std::string& architecture,
              const std::string& folder) { save_bert(model, config, architecture, folder); })
      .def("pack_sentences",
           [](const Sentences& input_ids, const Sentences& token_type_ids, Device device) {
             const BertInputs inputs = pack(input_ids, token_type_ids, device);
             return py::dict(
                 "input_ids"_a = inputs.input_ids, "token_type_ids"_a = inputs.token_type_ids,
                 "position_ids"_a = inputs.position_ids, "starts"_a = inputs.packing.starts,
                 "longest"_a = inputs.packing.longest);
           })
      .def("end_to_end", &end_to_end)
      .def("bucket_for", &bucket_for);
});

}  // namespace
}  // namespace mezzo::python
