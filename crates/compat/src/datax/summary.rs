//! The lines with which DataX ends, which scripts read.

use chrono::{DateTime, Local};
use towpath_ledger::TableReport;

pub fn summary(started: DateTime<Local>, ended: DateTime<Local>, bytes: u64, report: &TableReport) -> String {
    let (seconds, time) = ((ended - started).num_seconds().max(0) as u64, |own: DateTime<Local>| {
        own.format("%Y-%m-%d %H:%M:%S").to_string()
    });
    let rate = bytes / seconds.max(1);
    let flow = match [("GB", 30), ("MB", 20), ("KB", 10)].into_iter().find(|(_, bits)| rate >> bits > 0) {
        Some((unit, bits)) => format!("{:.2}{unit}/s", rate as f64 / f64::from(1 << bits)),
        None => format!("{rate}B/s"),
    };
    let lines = [
        ("任务启动时刻", time(started)),
        ("任务结束时刻", time(ended)),
        ("任务总计耗时", format!("{seconds}s")),
        ("任务平均流量", flow),
        ("记录写入速度", format!("{}rec/s", report.rows_written / seconds.max(1))),
        ("读出记录总数", report.rows_read.to_string()),
        ("读写失败总数", report.rows_rejected.to_string()),
    ];
    lines.map(|(label, value)| format!("\n{label:<26}: {value:>19}")).concat()
}
