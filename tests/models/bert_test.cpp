#include <unistd.h>

#include "mezzo/models/bert_files.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

using namespace models;

TEST(Bert, ASavedEncoderLoadsUnderANewHead) {
  const auto folder = std::filesystem::path(::testing::TempDir()) / concat("bert-", getpid());
  BertModel encoder({.vocab_size = 20,
                     .hidden_size = 16,
                     .num_hidden_layers = 1,
                     .num_attention_heads = 2,
                     .intermediate_size = 24});
  encoder.eval();
  save_pretrained(encoder, folder);
  const auto [model, report] = from_pretrained<BertForSequenceClassification>(folder);
  std::filesystem::remove_all(folder);

  EXPECT_EQ(report.missing_keys,
            (std::vector<std::string>{"classifier.weight", "classifier.bias"}));
  EXPECT_TRUE(report.unexpected_keys.empty());
  const Tensor alone = encoder.forward({tensor<int64_t>({2, 9, 3}).unsqueeze(0)}).pooler_output;
  const Tensor packed = model->bert(pack({{2, 5, 6, 7, 3}, {2, 9, 3}})).pooler_output;
  EXPECT_TRUE(close(packed[1], alone[0], 1e-6));
}

}  // namespace
}  // namespace mezzo::testing
