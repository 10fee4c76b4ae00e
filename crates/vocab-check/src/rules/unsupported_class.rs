use super::prelude::*;
use wordpiece::stored::Settings;

pub(super) const RULE: Rule = Rule {
    name: "unsupported-class",
    severity: Severity::Error,
    applies_to: Kinds::All,
    summary: "The tokenizer's class does something that its files do not describe.",
    why: "Some classes of Transformers find words with MeCab, Jieba or code of their own \
        before they look into the vocabulary. Any reader without that code, bertsmith \
        included, would give other ids than the model was trained on.",
    remedy: Settings::FOREIGN_CLASS_REMEDY,
    example: "`\"tokenizer_class\": \"BertJapaneseTokenizer\"`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    if let Some((file, cause)) = subject.settings.foreign_class(subject.files) {
        findings.add(file, None, || cause);
    }
}
