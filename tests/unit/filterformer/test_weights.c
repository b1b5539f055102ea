#include "proto/weights/weights.h"
#include "tests/unit/harness.h"

static const float matrix[] = {1, -2, 3.5F, 4, 5, 6};
static const double third = 1.0 / 3;
static const char note[] = "with \"checksum\":\"12345678\" in it\n";

static filterd_bytes sample_file(void)
{
    tensors *set = tensors_new();
    tensors_add(set, "matrix", TENSOR_F32, 2, (size_t[]){2, 3}, matrix);
    tensors_add(set, "empty", TENSOR_F32, 2, (size_t[]){4, 0}, NULL);
    tensors_add(set, "third", TENSOR_F64, 0, NULL, &third);
    tensors_add_note(set, "note", note);
    filterd_bytes file = {0};
    ck_assert(filterd_weights_encode(set, &file));
    tensors_free(set);
    return file;
}

START_TEST(a_file_reads_back)
{
    filterd_bytes file = sample_file();
    tensors *set = filterd_weights_decode(file.data, file.size, NULL);
    ck_assert_ptr_nonnull(set);
    ck_assert_uint_eq(set->count, 3);
    ck_assert_uint_eq(set->note_count, 1);
    ck_assert_str_eq(tensors_note(set, "note"), note);
    const float *read = tensors_require(set, "matrix", TENSOR_F32, 2, (size_t[]){2, 3}, NULL);
    for (size_t i = 0; i < 6; i++)
        ck_assert(read[i] == matrix[i]);
    ck_assert(*(const double *)tensors_require(set, "third", TENSOR_F64, 0, NULL, NULL) == third);
    tensors_free(set);
    filterd_bytes_free(&file);
}
END_TEST

START_TEST(every_flipped_bit_and_every_cut_is_refused)
{
    filterd_bytes file = sample_file();
    size_t accepted = 0;
    for (size_t bit = 0; bit < 8 * file.size; bit++) {
        file.data[bit / 8] ^= 1U << bit % 8;
        accepted += filterd_weights_decode(file.data, file.size, NULL) != NULL;
        file.data[bit / 8] ^= 1U << bit % 8;
    }
    for (size_t size = 0; size < file.size; size++)
        accepted += filterd_weights_decode(file.data, size, NULL) != NULL;
    ck_assert_uint_eq(accepted, 0);
    filterd_bytes_free(&file);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("weights");
    TEST_CASE(suite, "weights", a_file_reads_back, every_flipped_bit_and_every_cut_is_refused);
    return suite;
}
