use super::prelude::*;
use tokenizer::stored::ForeignClass;

pub(super) const RULE: Rule = Rule {
    name: "unsupported-class",
    severity: Severity::Error,
    applies_to: Kinds::All,
    summary: "The tokenizer's class does something that its files do not describe.",
    why: "Some classes of Transformers find words with MeCab, Jieba or code of their own \
        before they look into the vocabulary. Any reader without that code, bertsmith \
        included, would give other ids than the model was trained on.",
    remedy: "if the class only finds words, as Japanese BERT's does, split your text with its tool \
        and load the vocabulary as a BertTokenizer; otherwise use another model",
    example: "`\"tokenizer_class\": \"BertJapaneseTokenizer\"`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    if let Some(ForeignClass { file, cause, remedy }) =
        subject.settings.foreign_class(subject.files)
    {
        findings.help = remedy.into();
        findings.add(file, None, || cause);
    }
}
