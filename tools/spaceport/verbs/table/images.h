/* The options and verbs for images. */
#pragma once

#include "verbs/verb_fn.h"

#define IMAGES_OPTIONS(X) \
    X(IMPORT_IMAGE, "image", 0, "NAME", "the image to take from an archive that has several")

/* import.c */
verb_fn verb_template_import;

/* stock.c */
verb_fn verb_template_install;
