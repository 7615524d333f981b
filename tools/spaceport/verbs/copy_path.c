#include "verbs/copy_path.h"

#include "base/mem.h"
#include "base/text.h"

#include <libgen.h>
#include <string.h>

struct copy_path copy_path_parse(const char *operand)
{
    struct copy_path path = {.whole = operand};
    size_t front = strcspn(operand, ":/");
    if (front > 0 && operand[front] == ':' && operand[0] != '.') {
        path.sandbox = xstrndup(operand, front);
        const char *rest = operand + front + 1;
        /* No shell expands a tilde there, and a relative path starts at the home anyway. */
        if (text_equal(rest, "~") || text_after(rest, "~/"))
            rest += 1 + strspn(rest + 1, "/");
        path.whole = *rest ? rest : ".";
    }
    path.ends_in_slash = *path.whole && path.whole[strlen(path.whole) - 1] == '/';

    AUTO_FREE char *for_name = xstrdup(path.whole);
    AUTO_FREE char *for_parent = xstrdup(path.whole);
    const char *name = basename(for_name);
    bool is_contents = text_equal(name, ".") || text_equal(name, "..") || text_equal(name, "/");
    path.name = xstrdup(is_contents ? "." : name);
    path.parent = xstrdup(is_contents ? path.whole : dirname(for_parent));
    return path;
}

void copy_path_free(struct copy_path *path)
{
    free(path->sandbox);
    free(path->parent);
    free(path->name);
}
