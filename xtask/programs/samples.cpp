// samples ROUNDS: times GoogleTest's own samples.
#include <chrono>
#include <gtest/gtest.h>

int main(int count, char **arguments) {
    testing::InitGoogleTest(&count, arguments);
    GTEST_FLAG_SET(repeat, atoi(arguments[1]));
    GTEST_FLAG_SET(brief, true);
    auto start = std::chrono::steady_clock::now();
    int status = RUN_ALL_TESTS();
    printf("Loop time of %f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    return status;
}
