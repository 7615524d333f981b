/* Settings: SPACE_* environment variables. Each is declared once, in the .def file of its subject.
 * The table gives the parser, --help and the reference page. An empty variable counts as unset. */
#pragma once

#include "base/buf.h"

/* Which programs read a setting. */
enum {
    FOR_API = 1 << 0,
    FOR_SCHEDULER = 1 << 1,
    FOR_VM_MANAGER = 1 << 2,
    FOR_STORE = 1 << 3,
    FOR_GATEWAY = 1 << 4,
    FOR_CLI = 1 << 5,
    FOR_BROKER = 1 << 6,
    FOR_SERVICES = FOR_API | FOR_SCHEDULER | FOR_VM_MANAGER | FOR_STORE | FOR_GATEWAY | FOR_BROKER,
};

/* A row is SETTING(field, name, programs, type, default, help), and a type is one of:
 *   TEXT, SECRET (never echoed), PATH (absolute), ADDRESS (base/address.h),
 *   CHOICE("a|b"), BOOL (1, 0, true, false, yes, no, on, off), INT(min, max).
 * Defaults are text. Strings are never NULL; "" is a valid default for any type of string. */
#define SETTING_FIELD_TEXT const char *
#define SETTING_FIELD_SECRET const char *
#define SETTING_FIELD_PATH const char *
#define SETTING_FIELD_ADDRESS const char *
#define SETTING_FIELD_CHOICE(choices) const char *
#define SETTING_FIELD_BOOL bool
#define SETTING_FIELD_INT(min, max) int64_t

struct settings {
#define SETTING(field, name, programs, type, fallback, help) SETTING_FIELD_##type field;
#include "settings/all.def"
#undef SETTING
};

/* Read-only once loaded. Settings of other programs have their defaults. */
extern struct settings settings;

/* Reads the programs' settings from the environment. An error names the setting. */
int settings_load(unsigned programs, struct error *err);

/* Appends the programs' settings as text for --help. */
void settings_help(unsigned programs, struct buf *out);
/* Appends a Markdown table of every setting, with its heading row. */
void settings_markdown(struct buf *out);

/* The programs that read the variable of this name; 0 for a name that is not a setting. */
unsigned settings_readers(const char *name);
