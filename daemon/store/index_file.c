/* Reads and writes the database of a kept index. Each function opens it for one transaction, so an index
 * holds no descriptor. The journal is a rollback journal: it writes new rows once, and leaves a single file
 * to rename. Any thread, but for the restoring. */
#include "daemon/store/index_file.h"

#include <errno.h>
#include <inttypes.h>
#include <sqlite3.h>
#include <stdio.h>
#include <unistd.h>
#include <zlib.h>

#include "daemon/base/file.h"
#include "daemon/store/folder.h"

#define FOLDER "indexes"
#define SUFFIX ".db"
#define PATH_BYTES (PATH_MAX + 128)
#define FORMAT 1
/* For a backup that is reading the file. */
#define BUSY_TIMEOUT_MS 10000

static const char schema[] = "PRAGMA page_size = 16384; PRAGMA user_version = 1;"
                             "CREATE TABLE form (dims, dtype, metric, shared, f0, f1, f2, f3);"
                             "CREATE TABLE rows (id INTEGER NOT NULL UNIQUE, f0, f1, f2, f3, crc32 INTEGER "
                             "NOT NULL, vector BLOB NOT NULL);";

struct database {
    sqlite3 *handle;
    sqlite3_stmt *statement;
};

static const char *path_of(const struct name *name, const char *suffix, char path[PATH_BYTES])
{
    snprintf(path, PATH_BYTES, "%s/" FOLDER "/%u/%s%s", config.state_dir, name->owner->uid,
             *suffix ? name->text : "", suffix);
    return path;
}

/* Each of these is true if it went well. */
static bool execute(const struct database *database, const char *sql)
{
    return sqlite3_exec(database->handle, sql, NULL, NULL, NULL) == SQLITE_OK;
}

static bool prepare(struct database *database, const char *sql)
{
    sqlite3_finalize(database->statement);
    return sqlite3_prepare_v2(database->handle, sql, -1, &database->statement, NULL) == SQLITE_OK;
}

static bool step_once(const struct database *database)
{
    return sqlite3_step(database->statement) == SQLITE_DONE &&
           sqlite3_reset(database->statement) == SQLITE_OK;
}

/* This also rolls back what a crash has left half done. */
static bool open_file(struct database *database, const struct name *name)
{
    char path[PATH_BYTES];
    *database = (struct database){0};
    return sqlite3_open_v2(path_of(name, SUFFIX, path), &database->handle,
                           SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) == SQLITE_OK &&
           sqlite3_busy_timeout(database->handle, BUSY_TIMEOUT_MS) == SQLITE_OK &&
           execute(database, "PRAGMA synchronous = EXTRA; PRAGMA temp_store = MEMORY; SELECT 1 FROM form");
}

/* Rolls back unless it was committed. */
static int close_file(struct database *database, bool went_well, const char *doing, struct error *error)
{
    int cause = went_well ? 0 : sqlite3_system_errno(database->handle);
    if (!went_well)
        error_set(error, sqlite3_errcode(database->handle) == SQLITE_NOMEM ? ERROR_NO_MEMORY : ERROR_IO,
                  "cannot %s the index's file: %s%s%s", doing, sqlite3_errmsg(database->handle),
                  cause ? ": " : "", cause ? strerror(cause) : "");
    sqlite3_finalize(database->statement);
    sqlite3_close(database->handle);
    return went_well ? 0 : -1;
}

static int fail_for_errno(const char *doing, struct error *error)
{
    return error_set(error, ERROR_IO, "cannot %s the index's file: %s", doing, strerror(errno));
}

/* A journal that is left without its file would be played back into the next of that name. */
static bool remove_journal(const struct name *name)
{
    char path[PATH_BYTES];
    return unlink(path_of(name, SUFFIX "-journal", path)) == 0 || errno == ENOENT;
}

static int create(const struct name *name, const struct index_form *form, struct error *error)
{
    struct database database = {0};
    char folder[PATH_BYTES], above[PATH_BYTES], file[sizeof name->text + sizeof SUFFIX];
    sqlite3_int64 size_bytes = 0;
    bool ok = sqlite3_open(":memory:", &database.handle) == SQLITE_OK && execute(&database, schema) &&
              prepare(&database, "INSERT INTO form VALUES (?, ?, ?, ?, ?, ?, ?, ?)");
    if (ok) {
        sqlite3_bind_int64(database.statement, 1, form->dims);
        sqlite3_bind_text(database.statement, 2, dtype_name(form->dtype), -1, SQLITE_STATIC);
        sqlite3_bind_text(database.statement, 3, index_metrics[form->metric], -1, SQLITE_STATIC);
        sqlite3_bind_int(database.statement, 4, form->shared);
        for (uint32_t i = 0; i < form->field_count; i++)
            sqlite3_bind_text(database.statement, 5 + (int)i, form->fields[i], -1, SQLITE_STATIC);
    }
    void *image =
        ok && step_once(&database) ? sqlite3_serialize(database.handle, "main", &size_bytes, 0) : NULL;
    if (close_file(&database, image, "make", error))
        return -1;
    snprintf(above, sizeof above, "%s/" FOLDER, config.state_dir);
    snprintf(file, sizeof file, "%s" SUFFIX, name->text);
    int status = file_make_folders(path_of(name, "", folder)) || file_sync_folder(above) ||
                         file_sync_folder(config.state_dir) || !remove_journal(name) ||
                         file_replace(folder, file, &(struct iovec){image, (size_t)size_bytes}, 1)
                     ? fail_for_errno("make", error)
                     : 0;
    sqlite3_free(image);
    return status;
}

static size_t vector_bytes(const struct index *index)
{
    return index->form.dims * dtype_size(index->form.dtype);
}

/* SQLite has no checksums, and a vector's damage would be a wrong answer. */
static int64_t checksum(const struct index *index, int64_t id, const int64_t *fields, const char *vector)
{
    uLong sum = crc32_z(0, (const Bytef *)&id, sizeof id);
    sum = crc32_z(sum, (const Bytef *)fields, index->form.field_count * sizeof *fields);
    return (int64_t)crc32_z(sum, (const Bytef *)vector, vector_bytes(index));
}

static int upsert(const struct index *index, const struct index_staged *rows, struct error *error)
{
    struct database database;
    uint32_t width = 1 + index->form.field_count;
    bool ok =
        open_file(&database, &index->name) && execute(&database, "BEGIN IMMEDIATE") &&
        prepare(&database, "INSERT INTO rows VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (id) DO UPDATE "
                           "SET f0 = ?2, f1 = ?3, f2 = ?4, f3 = ?5, crc32 = ?6, vector = ?7");
    for (uint64_t i = 0; i < rows->count && ok; i++) {
        const int64_t *columns = rows->columns + i * width;
        const char *vector = rows->vectors + i * index->store.vector_bytes;
        for (uint32_t column = 0; column < width; column++)
            sqlite3_bind_int64(database.statement, 1 + (int)column, columns[column]);
        sqlite3_bind_int64(database.statement, 6, checksum(index, columns[0], columns + 1, vector));
        sqlite3_bind_blob(database.statement, 7, vector, (int)vector_bytes(index), SQLITE_STATIC);
        ok = step_once(&database);
    }
    return close_file(&database, ok && execute(&database, "COMMIT"), "write", error);
}

static int remove_rows(const struct index *index, const struct index_rows *rows, struct error *error)
{
    struct database database;
    bool ok = open_file(&database, &index->name) && execute(&database, "BEGIN IMMEDIATE") &&
              prepare(&database, "DELETE FROM rows WHERE id = ?");
    for (uint64_t i = 0; i < rows->count && ok; i++)
        ok = sqlite3_bind_int64(database.statement, 1, rows->ids[i]) == SQLITE_OK && step_once(&database);
    return close_file(&database, ok && execute(&database, "COMMIT"), "write", error);
}

/* False if it is damaged. */
static bool read_row(const struct index *index, sqlite3_stmt *row, struct index_rows *rows, uint64_t i)
{
    int64_t *fields = rows->fields + i * index->form.field_count;
    const char *vector = sqlite3_column_blob(row, 7);
    rows->ids[i] = sqlite3_column_int64(row, 1);
    for (uint32_t field = 0; field < index->form.field_count; field++)
        fields[field] = sqlite3_column_int64(row, 2 + (int)field);
    if (!vector || (size_t)sqlite3_column_bytes(row, 7) != vector_bytes(index))
        return false;
    memcpy(rows->vectors + i * vector_bytes(index), vector, vector_bytes(index));
    return sqlite3_column_int64(row, 6) == checksum(index, rows->ids[i], fields, vector);
}

static int load(const struct index *index, int64_t *cursor, struct index_rows *rows, struct error *error)
{
    struct database database;
    uint64_t room = rows->count;
    bool is_sound = true,
         ok = open_file(&database, &index->name) &&
              prepare(&database, "SELECT rowid, * FROM rows WHERE rowid > ? ORDER BY rowid") &&
              sqlite3_bind_int64(database.statement, 1, *cursor) == SQLITE_OK;
    for (rows->count = 0; ok && is_sound && rows->count < room; rows->count++) {
        int status = sqlite3_step(database.statement);
        ok = status == SQLITE_ROW || status == SQLITE_DONE;
        if (status != SQLITE_ROW)
            break;
        is_sound = read_row(index, database.statement, rows, rows->count) &&
                   sqlite3_column_int64(database.statement, 0) > *cursor;
        *cursor = sqlite3_column_int64(database.statement, 0);
    }
    if (close_file(&database, ok, "read", error))
        return -1;
    return is_sound ? 0
                    : error_set(error, ERROR_IO, "the row with id %" PRId64 " is damaged",
                                rows->ids[rows->count - 1]);
}

static int move(const struct name *from, const struct name *to, struct error *error)
{
    struct database database;
    char old[PATH_BYTES], new[PATH_BYTES];
    if (from && close_file(&database, open_file(&database, from), "rename", error))
        return -1;
    /* If there is a file to lose, it is whole until it has gone. */
    open_file(&database, to);
    close_file(&database, true, NULL, NULL);
    path_of(to, SUFFIX, new);
    if (!remove_journal(to) ||
        (from ? rename(path_of(from, SUFFIX, old), new) : unlink(new) && errno != ENOENT))
        return fail_for_errno(from ? "rename" : "delete", error);
    /* The name has changed whether this fails or not. */
    file_sync_folder(path_of(to, "", new));
    return 0;
}

const struct index_files index_file_functions = {create, upsert, remove_rows, load, move};

static struct text column_text(sqlite3_stmt *row, int column)
{
    const char *bytes = (const char *)sqlite3_column_text(row, column);
    return (struct text){bytes ? bytes : "", (size_t)sqlite3_column_bytes(row, column)};
}

static bool read_form(sqlite3_stmt *row, struct index_form *form)
{
    int64_t dims = sqlite3_column_int64(row, 1);
    struct text dtype = column_text(row, 2);
    form->dims = (uint32_t)dims;
    form->dtype = text_is(dtype, "f16") ? DTYPE_F16 : DTYPE_F32;
    while (index_metrics[form->metric] && !text_is(column_text(row, 3), index_metrics[form->metric]))
        form->metric++;
    form->shared = sqlite3_column_int(row, 4);
    for (int i = 0; i < INDEX_MAX_FIELDS && sqlite3_column_type(row, 5 + i) != SQLITE_NULL; i++) {
        if (!text_is_name(column_text(row, 5 + i)))
            return false;
        text_copy(form->fields[form->field_count++], column_text(row, 5 + i));
    }
    return sqlite3_column_int(row, 0) == FORMAT && dims >= 1 && dims <= INDEX_MAX_DIMS &&
           text_is(dtype, dtype_name(form->dtype)) && index_metrics[form->metric];
}

static void restore(const struct name *name, const char *path)
{
    (void)path;
    static const struct index_form unknown = {.dtype = DTYPE_F32, .keep = true};
    struct index_form form = unknown;
    struct database database;
    struct error error = {ERROR_IO, "it is damaged, or of a later format"};
    bool ok = open_file(&database, name) &&
              prepare(&database, "SELECT user_version, form.* FROM pragma_user_version, form");
    bool is_known =
        ok && sqlite3_step(database.statement) == SQLITE_ROW && read_form(database.statement, &form);
    close_file(&database, ok, "read", &error);
    index_restore(name, is_known ? &form : &unknown, is_known ? NULL : &error);
}

void index_restore_all(void)
{
    folder_visit(FOLDER, SUFFIX, restore);
}
