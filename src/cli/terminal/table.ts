import { styleText } from "node:util";
import { sum } from "../../platform/record.ts";
import { sanitizeText } from "./sanitize.ts";
import { getTextWidth, wrapLine } from "./width.ts";

export type Style = "bold" | "dim" | "green" | "yellow" | "red";

export interface StyledText {
  text: string;
  style?: Style;
}

export type Row = readonly (string | StyledText)[];

export interface TableLayout {
  header?: readonly string[];
  /** Indexes of the right-aligned columns. */
  alignRight?: readonly number[];
  /** Indexes of the columns to drop in a narrow terminal, in drop order. */
  optionalColumns?: readonly number[];
  /** Defaults to the terminal's width, or to unlimited for a pipe. */
  width?: number;
}

const COLUMN_GAP = "  ";
/** Columns are wrapped down to this width before an optional column is dropped. */
const MIN_WRAPPED_COLUMN_WIDTH = 28;

/** Aligns `rows` into columns as plain text, and wraps cells that do not fit. */
export function formatTable(rows: readonly Row[], layout: TableLayout = {}): string {
  return renderTable(rows, layout, ({ text }) => text);
}

export function printTable(rows: readonly Row[], layout: TableLayout = {}): void {
  process.stdout.write(`${renderTable(rows, layout, applyStyle)}\n`);
}

/** `styleText` leaves the text plain for a pipe or NO_COLOR, unless FORCE_COLOR is set. */
export function applyStyle({ text, style }: StyledText): string {
  return style && text ? styleText(style, text) : text;
}

export function isNarrowTerminal(): boolean {
  return process.stdout.columns < 64;
}

/** Any `usageRatio` above 0 fills at least one cell, and only a ratio of 1 or more fills all cells. */
export function createUsageBar(usageRatio: number, length: number = isNarrowTerminal() ? 5 : 10): StyledText {
  const filledCount =
    usageRatio >= 1 ? length : usageRatio > 0 ? Math.min(length - 1, Math.max(1, Math.round(usageRatio * length))) : 0;
  return {
    text: "█".repeat(filledCount).padEnd(length, "░"),
    style: usageRatio < 0.6 ? "green" : usageRatio < 0.85 ? "yellow" : "red",
  };
}

function renderTable(rows: readonly Row[], layout: TableLayout, formatCell: (cell: StyledText) => string): string {
  const {
    header,
    alignRight = [],
    optionalColumns = [],
    width = process.stdout.columns || Number.POSITIVE_INFINITY,
  } = layout;
  const headerRows: Row[] = header ? [header.map((text) => ({ text, style: "bold" }))] : [];
  const cells = [...headerRows, ...rows].map((row) => row.map(toSingleLineCell));
  const columns = [...computeColumnWidths(cells, optionalColumns, width)];
  const renderRow = (row: StyledText[]): string[] => {
    const wrappedCells = columns.map(([columnIndex, columnWidth]) => {
      const { text = "", style } = row[columnIndex] ?? {};
      return {
        at: columnIndex,
        room: columnWidth,
        style,
        texts: getTextWidth(text) > columnWidth ? wrapLine(text, columnWidth) : [text],
      };
    });
    return Array.from({ length: Math.max(...wrappedCells.map(({ texts }) => texts.length)) }, (_, lineIndex) => {
      const paddedCells = wrappedCells.map(({ at: columnIndex, room: columnWidth, style, texts }) => {
        const text = texts[lineIndex] ?? "";
        const padding = " ".repeat(Math.max(0, columnWidth - getTextWidth(text)));
        return alignRight.includes(columnIndex)
          ? padding + formatCell({ text, style })
          : formatCell({ text, style }) + padding;
      });
      return paddedCells.join(COLUMN_GAP).trimEnd();
    });
  };
  return cells.flatMap(renderRow).join("\n");
}

function toSingleLineCell(cell: string | StyledText): StyledText {
  const { text, style }: StyledText = typeof cell === "string" ? { text: cell } : cell;
  return { text: sanitizeText(text).replace(/\s/g, " ").trimEnd(), style };
}

/** Returns the width of each displayed column, by column index. */
function computeColumnWidths(
  cells: StyledText[][],
  optionalColumns: readonly number[],
  width: number,
): Map<number, number> {
  const widths = new Map<number, number>();
  for (const row of cells)
    for (const [columnIndex, { text }] of row.entries())
      widths.set(columnIndex, Math.max(widths.get(columnIndex) ?? 0, getTextWidth(text)));
  const fitsWithin = (maxColumnWidth: number): boolean =>
    sum(widths.values(), (columnWidth) => Math.min(columnWidth, maxColumnWidth) + COLUMN_GAP.length) -
      COLUMN_GAP.length <=
    width;
  for (const columnIndex of optionalColumns) if (!fitsWithin(MIN_WRAPPED_COLUMN_WIDTH)) widths.delete(columnIndex);
  let maxColumnWidth = Math.min(width, Math.max(...widths.values()));
  // A width of 2 fits any single character.
  while (maxColumnWidth > 2 && !fitsWithin(maxColumnWidth)) maxColumnWidth--;
  return new Map([...widths].map(([columnIndex, columnWidth]) => [columnIndex, Math.min(columnWidth, maxColumnWidth)]));
}
