import { lexer, type MarkedToken, type Token, type Tokens } from "marked";
import { type ComponentChildren, h, type VNode } from "preact";
import { useMemo } from "preact/hooks";

/** The lexer is slow on some long inputs. */
const MAX_MARKDOWN_LENGTH = 30_000;
const ENTITIES: Record<string, string> = {
  "&amp;": "&",
  "&lt;": "<",
  "&gt;": ">",
  "&quot;": '"',
  "&#39;": "'",
  "&nbsp;": " ",
};

/** Builds elements from tokens and never sets `innerHTML`, so unsupported tokens are rendered as text. */
export function Markdown({ text }: { text: string }): VNode {
  const content = useMemo(() => {
    try {
      if (text.length <= MAX_MARKDOWN_LENGTH) return renderTokens(lexer(text, { gfm: true, breaks: true }));
    } catch {
      // The lexer overflows the stack on deeply nested input; fall back to plain text.
    }
    return <p class="plain">{text}</p>;
  }, [text]);
  return <div class="markdown">{content}</div>;
}

function renderTokens(tokens: Token[] = [], depth = 0): ComponentChildren[] {
  return (tokens as MarkedToken[]).map((token) => (depth > 20 ? token.raw : renderToken(token, depth + 1)));
}

function renderToken(token: MarkedToken, depth: number): ComponentChildren {
  const renderChildren = ({ tokens }: { tokens?: Token[] }): ComponentChildren => renderTokens(tokens, depth);
  const renderRow = (tag: string, row: Tokens.TableCell[]): VNode => (
    <tr>{row.map((cell) => h(tag, { class: cell.align }, renderChildren(cell)))}</tr>
  );
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "text":
      return token.tokens
        ? renderChildren(token)
        : token.text.replace(/&[#\w]{2,4};/g, (entity) => ENTITIES[entity] ?? entity);
    case "escape":
      return token.text;
    case "paragraph":
      return <p>{renderChildren(token)}</p>;
    case "heading":
      return <p class={`heading level-${token.depth}`}>{renderChildren(token)}</p>;
    case "strong":
    case "em":
    case "del":
    case "blockquote":
      return h(token.type, null, renderChildren(token));
    case "br":
    case "hr":
      return h(token.type, null);
    case "codespan":
      return <code>{token.text}</code>;
    case "code":
      return <pre>{token.text}</pre>;
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "list":
      return h(
        token.ordered ? "ol" : "ul",
        { start: token.start || undefined },
        token.items.map((item) => <li>{renderChildren(item)}</li>),
      );
    case "table":
      return (
        <table>
          <thead>{renderRow("th", token.header)}</thead>
          <tbody>{token.rows.map((row) => renderRow("td", row))}</tbody>
        </table>
      );
    case "link":
      return renderLink(token.href, renderChildren(token)) ?? token.raw;
    // Loading an image would leak any data that the model put in its URL to that server.
    case "image":
      return (
        renderLink(token.href, `Image, not loaded: ${token.text || token.href}`) ?? `Image, not loaded: ${token.text}`
      );
    default:
      return <span class="plain">{token.raw}</span>;
  }
}

function renderLink(href: string, content: ComponentChildren): VNode | undefined {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return undefined;
  return (
    <a href={href} title={href} target="_blank" rel="noopener noreferrer">
      {content}
    </a>
  );
}
