# Builds the stand-in's four libraries, each in a folder of its own under $(OUT), so that a test can
# take NVIDIA's NVRTC instead, or put ours where pip would.

OUT ?= ../../target/cuda-stand-in
CXXFLAGS = -std=c++17 -O2 -Wall -Wextra -Werror -fPIC -fno-semantic-interposition -shared -U_FORTIFY_SOURCE
HEADERS = device.h machine.h
DRIVER = $(OUT)/driver/libcuda.so.1

all: $(DRIVER) $(OUT)/nvrtc/libnvrtc.so.13 $(OUT)/cublas/libcublas.so.13 $(OUT)/nccl/libnccl.so.2

$(DRIVER): driver.cpp machine.cpp memory.cpp ptx.cpp threads.cpp $(HEADERS) threads.h
	mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -march=native -ffp-contract=off -Wl,-soname,libcuda.so.1 -Wl,-Bsymbolic-functions $(filter %.cpp,$^) -o $@
	ln -sf libcuda.so.1 $(@D)/libcuda.so

$(OUT)/nvrtc/libnvrtc.so.13: nvrtc.cpp translate.cpp translate.h $(HEADERS)
	rm -rf $(@D)
	mkdir -p $(@D)/cache
	cp device.h $(@D)
	$(CXX) $(CXXFLAGS) $(filter %.cpp,$^) -o $@

$(OUT)/cublas/libcublas.so.13: cublas.cpp $(HEADERS) $(DRIVER)
	mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -O3 -march=native cublas.cpp $(DRIVER) -o $@

$(OUT)/nccl/libnccl.so.2: nccl.cpp $(HEADERS) $(DRIVER)
	mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) nccl.cpp $(DRIVER) -o $@
