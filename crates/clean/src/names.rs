//! Chinese names: where the surname ends, and how a name sounds.

use pinyin::ToPinyin;
use unicode_normalization::UnicodeNormalization;

/// In simplified characters, and then in traditional ones where they differ.
const DOUBLE_SURNAMES: &str = "欧阳 司马 上官 诸葛 东方 皇甫 尉迟 公孙 慕容 长孙 宇文 司徒 司空 夏侯 轩辕 令狐 钟离 闾丘 端木 独孤 南宫 万俟 闻人 \
    赫连 澹台 公冶 宗政 濮阳 淳于 单于 太叔 申屠 仲孙 鲜于 亓官 司寇 子车 颛孙 巫马 公西 漆雕 乐正 壤驷 公良 拓跋 夹谷 宰父 谷梁 段干 百里 东郭 \
    南门 呼延 羊舌 微生 梁丘 左丘 东门 西门 第五 公羊 太史 完颜 纳兰 耶律 即墨 达奚 贺兰 歐陽 司馬 諸葛 東方 尉遲 公孫 長孫 軒轅 鍾離 獨孤 南宮 \
    聞人 赫連 澹臺 濮陽 單于 仲孫 鮮于 東郭 西門 完顏 納蘭 張簡 范姜";

/// The characters that sound otherwise as a surname.
const SURNAME_SOUNDS: [(char, &str); 16] = [
    ('曾', "zeng"),
    ('单', "shan"),
    ('單', "shan"),
    ('解', "xie"),
    ('仇', "qiu"),
    ('区', "ou"),
    ('區', "ou"),
    ('朴', "piao"),
    ('查', "zha"),
    ('乐', "yue"),
    ('樂', "yue"),
    ('盖', "ge"),
    ('翟', "zhai"),
    ('缪', "miao"),
    ('覃', "qin"),
    ('沈', "shen"),
];

pub fn is_han(letter: char) -> bool {
    matches!(letter, '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}')
}

/// The half-width form of a full-width letter, digit, sign or space.
pub fn narrow(letter: char) -> char {
    match letter {
        '\u{3000}' => ' ',
        '！'..='～' => char::from((letter as u32 - 0xfee0) as u8),
        other => other,
    }
}

/// A name of two characters has a surname of one, and a space is taken at its word.
pub fn split_surname(name: &str) -> Option<(&str, &str)> {
    let name = Some(name.trim()).filter(|name| name.chars().all(|letter| is_han(letter) || letter.is_whitespace()))?;
    if let Some((surname, given)) = name.split_once(char::is_whitespace) {
        return Some((surname, given.trim()));
    }
    let start = |at| name.char_indices().nth(at).map(|(start, _)| start);
    let double = start(2).filter(|&end| DOUBLE_SURNAMES.split(' ').any(|surname| surname == &name[..end]));
    Some(name.split_at(double.or(start(1))?))
}

/// A name's pinyin, with no tones or spaces. Other letters and digits stay, in lower case.
pub fn pinyin(name: &str) -> String {
    let mut sound = String::new();
    for letter in name.chars().map(narrow).filter(|letter| letter.is_alphanumeric()) {
        let surname =
            SURNAME_SOUNDS.iter().find(|(own, _)| sound.is_empty() && *own == letter).map(|(_, sound)| *sound);
        match surname.or_else(|| letter.to_pinyin().map(|own| own.plain())) {
            Some(syllable) => sound.push_str(syllable),
            None => sound.extend(letter.to_lowercase()),
        }
    }
    if sound.is_ascii() {
        sound
    } else {
        sound
            .replace(['ü', 'ǖ', 'ǘ', 'ǚ', 'ǜ'], "v")
            .nfd()
            .filter(|letter| !('\u{300}'..='\u{36f}').contains(letter))
            .nfc()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_surname_has_one_character_or_two() {
        let split = ["张三", "欧阳修", "欧阳", "王小明", "張簡志明", "欧 阳光", "John Smith", "阿凡提·买买提", "张"]
            .map(split_surname);
        let expected =
            [("张", "三"), ("欧阳", "修"), ("欧", "阳"), ("王", "小明"), ("張簡", "志明"), ("欧", "阳光")].map(Some);
        assert_eq!((&split[..6], &split[6..]), (&expected[..], &[None; 3][..]));
    }

    #[test]
    fn a_surname_has_its_own_sound() {
        assert_eq!(
            ["单田芳", "王单", "吕 布", "Zhang San", "張三"].map(pinyin),
            ["shantianfang", "wangdan", "lvbu", "zhangsan", "zhangsan"]
        );
    }
}
