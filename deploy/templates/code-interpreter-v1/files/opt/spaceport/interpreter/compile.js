// Turns a cell into a plain script, for shell_kernel.py: a line of JSON in, and a line out.
//
// Types are removed, not checked. A cell is not a module, so its imports become declarations that
// later cells can see, and its exports become plain declarations. Lines keep their numbers, as far
// as TypeScript keeps them.
'use strict'
const readline = require('node:readline')
const ts = require('typescript')

function declareImport({ importClause: clause, moduleSpecifier, attributes, assertClause }) {
  if (clause?.isTypeOnly) return ''
  const wanted = (attributes ?? assertClause)?.elements.map((element) => element.getText())
  const load = `await __import(${moduleSpecifier.getText()}${wanted ? `, {with: {${wanted}}}` : ''})`
  const bindings = clause?.namedBindings
  const names = (bindings?.elements ?? [])
    .filter(({ isTypeOnly }) => !isTypeOnly)
    .map(({ name, propertyName }) => `${(propertyName ?? name).getText()}: ${name.text}`)
  if (clause?.name) names.push(`default: ${clause.name.text}`)
  const whole = bindings?.name ? `const ${bindings.name.text} = ${load}; ` : ''
  return `${whole}const {${names}} = ${load};`
}

function removeModuleSyntax(code, fileName) {
  const file = ts.createSourceFile(fileName, code, ts.ScriptTarget.Latest, true)
  let result = ''
  let position = 0
  const replace = (node, text) => {
    const newlines = node.getText().replace(/[^\n]/g, '')
    result += code.slice(position, node.getStart()) + text + newlines
    position = node.end
  }
  const visit = (node) => {
    const isAtTop = node.parent.parent === file
    const isExport = [ts.SyntaxKind.ExportKeyword, ts.SyntaxKind.DefaultKeyword].includes(node.kind)
    if (ts.isImportDeclaration(node)) replace(node, declareImport(node))
    else if (ts.isExportDeclaration(node) || (isExport && isAtTop)) replace(node, '')
    else if (node.kind === ts.SyntaxKind.ImportKeyword) replace(node, '__import')
    else if (ts.isExportAssignment(node)) {
      result += code.slice(position, node.getStart())
      position = node.expression.getStart()
      visit(node.expression)
    } else ts.forEachChild(node, visit)
  }
  ts.forEachChild(file, visit)
  return result + code.slice(position)
}

function compile({ code, language }) {
  if (language === 'javascript') return { code: removeModuleSyntax(code, 'cell.js') }
  const { outputText, diagnostics } = ts.transpileModule(removeModuleSyntax(code, 'cell.ts'), {
    fileName: 'cell.ts',
    reportDiagnostics: true,
    compilerOptions: { target: 'es2022', module: 'esnext', alwaysStrict: false },
  })
  const explain = ({ file, start, messageText }) =>
    ts.flattenDiagnosticMessageText(messageText, ' ') +
    (file ? ` (line ${file.getLineAndCharacterOfPosition(start).line + 1})` : '')
  return diagnostics.length ? { error: diagnostics.map(explain).join('\n') } : { code: outputText }
}

readline.createInterface({ input: process.stdin }).on('line', (line) => {
  let reply
  try {
    reply = compile(JSON.parse(line))
  } catch (error) {
    reply = { error: String(error.message) }
  }
  console.log(JSON.stringify(reply))
})
